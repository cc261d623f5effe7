"""How a curve over many steps is drawn, in a report and on the site."""

from itertools import pairwise

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8e5bc0", "#a0672a", "#8f9a00", "#7f7f7f")
SMOOTHING = "Steps 1 to 12 are shown one by one, then as means of 12 steps, and past step 120 as means of 60 or more."


def smoothing_windows(horizon: int) -> list[slice]:
    """Their lengths are multiples of the common periods, or a looping rule would draw a saw.

    The last is as long as the one before, and so may overlap it.
    """
    wide = 60 * max(1, horizon // 1200)
    edges = [edge for edge in (*range(12), *range(12, 120, 12), *range(120, horizon + wide, wide)) if edge < horizon]
    last = 1 if horizon <= 12 else 12 if horizon <= 120 else wide
    return [*(slice(*pair) for pair in pairwise(edges)), slice(max(horizon - last, 0), horizon)]
