"""Which rows each step of a round trains on."""

import math
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Ints
from fedpriv.privacy.randomness import Stream


@dataclass(frozen=True)
class Batches:
    rows: Ints  # every step's row numbers, one step after another
    sizes: Ints  # how many belong to each step; some may be 0

    def split(self) -> list[Ints]:
        return np.split(self.rows, np.cumsum(self.sizes)[:-1])


def poisson_batches(rows: int, rate: float, steps: int, stream: Stream) -> Batches:
    """Every row joins every step independently with probability `rate`."""
    trials = rows * steps
    hits = np.arange(trials) if rate == 1 else _bernoulli_hits(trials, rate, stream)
    sizes = np.diff(np.searchsorted(hits, np.arange(steps + 1) * rows))
    hits -= np.repeat(np.arange(steps) * rows, sizes)
    return Batches(hits, sizes)


def _bernoulli_hits(trials: int, rate: float, stream: Stream) -> Ints:
    """The gaps between successes are geometric, so the cost follows the hits, not the trials."""
    expected = trials * rate
    draws = int(expected + 4 * math.sqrt(expected)) + 8
    parts = [np.array([-1])]
    while parts[-1][-1] < trials:
        gaps = np.log(stream.uniform(draws))
        gaps /= math.log1p(-rate)
        whole = np.minimum(gaps, trials, out=gaps).astype(np.int64)  # a longer one ends it as well
        whole += 1
        whole[0] += parts[-1][-1]
        parts.append(np.cumsum(whole, out=whole))
    hits = parts[1] if len(parts) == 2 else np.concatenate(parts)[1:]
    return hits[: np.searchsorted(hits, trials)]


def shuffled_batches(rows: int, batch_size: int, steps: int, stream: Stream) -> Batches:
    """Passes over all rows in a fresh order each time. A pass ends with a short batch."""
    if rows == 0:
        return Batches(np.zeros(0, np.int64), np.zeros(steps, np.int64))
    one_pass = np.diff([*range(0, rows, batch_size), rows])
    passes = math.ceil(steps / len(one_pass))
    order = stream.uniform(passes * rows).reshape(passes, rows).argsort(axis=1)
    sizes = np.tile(one_pass, passes)[:steps]
    return Batches(order.ravel()[: sizes.sum()], sizes)
