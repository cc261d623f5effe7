"""A Forecaster: `jepagym run --track blinking_ball --model forecaster:Looper --arg period=4`."""

import numpy as np


class Looper:
    def __init__(self, period: int = 4) -> None:
        self.period = period

    def predict(self, context: np.ndarray, horizon: int) -> np.ndarray:
        """Loop the last frames of the context, which is uint8 `[batch, time, height, width, 3]`."""
        return context[:, np.arange(horizon) % self.period - self.period]
