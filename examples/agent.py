"""An agent that works out the rule: `jepagym run --track blinking_ball --agent agent:Counter`."""

import numpy as np

CENTRES = np.array([(16, 16), (16, 48), (48, 16), (48, 48)])
COLOURS = np.array([(255, 0, 0), (0, 0, 255), (0, 255, 255), (255, 0, 255), (255, 255, 0)])


class Counter:
    action = "factors"

    def reset(self, batch_size: int) -> None:
        self.balls: list[np.ndarray] = []
        self.colours: list[np.ndarray] = []
        self.time = 0

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Guess (ball, colour) for the next frame. After six frames, the observations are black."""
        rows = np.arange(len(observations))
        if self.time < 6:
            centres = observations[:, CENTRES[:, 0], CENTRES[:, 1]]  # [batch, ball, RGB]
            ball = centres.min(axis=2).argmin(axis=1)  # the one that isn't white
            self.balls.append(ball)
            self.colours.append((centres[rows, ball, None] == COLOURS).all(axis=2).argmax(axis=1))
        self.time += 1
        if self.time < 6:
            return np.zeros((len(observations), 2), int)
        colours = np.stack(self.colours, axis=1)
        period = 1 + (colours[:, 1:] == colours[:, :1]).argmax(axis=1)
        return np.stack([self.balls[self.time % 4], colours[rows, self.time % period]], axis=1)
