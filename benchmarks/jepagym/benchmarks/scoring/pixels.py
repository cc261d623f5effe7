"""Metrics of uint8 frames `[T, H, W, 3]` against the true ones, with a value for each frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jepagym.benchmarks.scoring.bootstrap import Floats
from jepagym.envs.world import Frames

HIGHEST_PSNR = 100.0  # dB, for a frame without error, which would make every mean infinite
SSIM_WINDOW = 7


def mean_squared_errors(frames: Frames, truth: Frames) -> Floats:
    """Of channels in [0, 1]. Exact, since it is summed in integers."""
    gaps = (np.maximum(frames, truth) - np.minimum(frames, truth)).reshape(len(frames), -1).astype(np.uint16)
    largest = 255**2 * gaps.shape[1]
    totals = np.square(gaps, out=gaps).sum(axis=1, dtype=np.uint32 if largest < 2**32 else np.uint64)
    return np.asarray(totals / largest)


def psnr(errors: Floats) -> Floats:
    return -10 * np.log10(np.maximum(errors, 10 ** (-HIGHEST_PSNR / 10)))


def ssim(frames: Frames, truth: Frames) -> Floats:
    """scikit-image's, with its defaults and a data range of 255. This takes a tenth of its time, by integer sums."""
    return np.array([_frame_ssim(*pair) for pair in zip(frames, truth, strict=True)])


def _frame_ssim(frame: Frames, truth: Frames) -> float:
    x, y, count = frame.astype(np.int32), truth.astype(np.int32), SSIM_WINDOW**2
    sum_x, sum_y, squares, products = (_window_sums(values) for values in (x, y, x * x + y * y, x * y))
    cross, own = sum_x * sum_y, sum_x * sum_x + sum_y * sum_y  # all within int32, as 2 * (49 * 255)**2 is
    c1, c2 = np.float32((0.01 * 255) ** 2 * count**2), np.float32((0.03 * 255) ** 2 * count * (count - 1))
    luminance = (2 * cross.astype(np.float32) + c1) / (own.astype(np.float32) + c1)
    structure = (2 * (count * products - cross).astype(np.float32) + c2) / (
        (count * squares - own).astype(np.float32) + c2
    )
    return float((luminance * structure).mean(dtype=np.float64))


def _window_sums(values: NDArray[Any]) -> NDArray[Any]:
    """Over every whole 7x7 window of `[H, W, 3]`. Along each side, seven is three pairs and one."""
    for _ in range(2):
        twos = values[:-1] + values[1:]
        values = (twos[:-5] + twos[2:-3] + twos[4:-1] + values[6:]).swapaxes(0, 1)
    return values
