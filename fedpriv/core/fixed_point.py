"""Real numbers as 64-bit words, whose sums wrap around as the masks need."""

import numpy as np

from fedpriv.core.arrays import Doubles
from fedpriv.core.view import Words

RESOLUTION = 2.0**-40
# Words reach 2**23. Weights add up to at most 1, so a sum stays under the limit as well, and a
# value beyond it shows that a mask is left.
LIMIT = 2.0**18


def encode(values: Doubles) -> Words:
    if not (np.abs(values) <= LIMIT).all():
        raise ValueError("The sum would wrap around")
    words: Words = np.rint(values / RESOLUTION).astype(np.int64).view(np.uint64)
    return words


def decode(words: Words) -> Doubles:
    return words.view(np.int64).astype(np.float64) * RESOLUTION
