"""From the error that a user accepts to the size of a sketch. These sizes are part of the stored format."""

import math

import numpy as np

from muntin.state.families.sketches import BITS_PER_WORD

_BITS_SET = 1 - (63 / 64) ** BITS_PER_WORD
"""The share of a word's bits that one value sets."""


def registers(error: float) -> int:
    """HyperLogLog's standard error is 1.04 over the root of its registers."""
    return 1 << max(6, math.ceil(math.log2((1.04 / error) ** 2)))


def counters(error: float, confidence: float) -> tuple[int, int]:
    """Count-Min's width and depth."""
    return math.ceil(math.e / error), max(1, math.ceil(-math.log(1 - confidence)))


def tally(error: float, k: int) -> int:
    """Misra-Gries with this many values is short by at most the total weight over their number."""
    return max(math.ceil(1 / error), k, 256)


def bucket_width(error: float) -> float:
    """A bucket's middle is within `tanh(width / 2)` of its ends, which is a little less than `error`."""
    return 2 * error * 0.999


def bloom(capacity: int, error: float) -> tuple[int, int]:
    """A Bloom filter's words, and how many of them a value reaches. It aims a quarter below `error`."""
    depth = max(1, math.ceil(math.log10(error) / -2))
    low, high = 0, 64 * 64
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _false_positives(middle / 64) ** depth <= 0.75 * error else (low, middle)
    return 8 + -(-64 * capacity * depth // low), depth


def bloom_full(capacity: int, words: int, depth: int) -> float:
    """More set bits than this mean more than `capacity` values, beyond chance."""
    return -64 * words * math.expm1(-(capacity + 2 * math.sqrt(capacity)) * depth * _BITS_SET / words)


def _false_positives(load: float) -> float:
    """The chance that one word, holding a Poisson number of values with this mean, passes a new value."""
    share, ones, total, chance = np.arange(65) / 64, np.eye(65)[0], 0.0, math.exp(-load)
    for values in range(1, int(3 * load) + 20):
        for _ in range(BITS_PER_WORD):
            ones = ones * share + np.append(0, (ones * (1 - share))[:-1])
        chance *= load / values
        total += chance * float(ones @ share**BITS_PER_WORD)
    return total
