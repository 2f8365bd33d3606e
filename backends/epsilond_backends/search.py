"""Search on the integers, of any size."""

from collections.abc import Callable


def least(holds: Callable[[int], bool], *, guess: int, step: int = 1) -> int:
    """The integer at which `holds` turns from false to true. `step` is the guess's likely error."""
    low, high = guess - step, guess
    while not holds(high):
        low, high, step = high, high + step, 2 * step
    if high == guess:
        while holds(low):
            low, high, step = low - step, low, 2 * step
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
