"""An attacker who knows every record but one, and tells from a release whether that one was used.

It rehearses on trials with and without the record. The record shifts the release, and the noise is
far from even: the order of batches disturbs the directions that many records share, and hardly
touches those that set one record apart. So it weighs the shift by the inverse of the noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fedpriv.core.arrays import Doubles, Floats

_LEARNING_FRACTION = 0.7
_MOST_LEARNING = 500  # trials; the cost grows with their square
_RIDGES = (0.01, 1.0)
_SPREAD_FLOOR = 0.1


@dataclass(frozen=True)
class Trials:
    """What an observer saw, as (trial, view, parameter). A view is one model-shaped vector."""

    present: Floats
    absent: Floats

    def __len__(self) -> int:
        return len(self.present)

    def split(self, first: int) -> tuple["Trials", "Trials"]:
        return (
            Trials(self.present[:first], self.absent[:first]),
            Trials(self.present[first:], self.absent[first:]),
        )


@dataclass(frozen=True)
class Distinguisher:
    view: int
    centre: Doubles
    weights: Doubles
    cap: float  # the largest probability that it gives either answer

    def probabilities(self, seen: Floats) -> Doubles:
        """Return each trial's probability that the record is present."""
        logits = (seen[:, self.view] - self.centre) @ self.weights
        return np.asarray(np.clip(expit(logits), 1 - self.cap, self.cap))


def fit_attacker(trials: Trials) -> Distinguisher:
    """Learn directions on some of the trials; calibrate them and keep the best on the others."""
    count = min(round(_LEARNING_FRACTION * len(trials)), _MOST_LEARNING)
    learning, calibration = trials.split(count)
    attackers = [
        _calibrated(view, direction, calibration)
        for view in range(trials.present.shape[1])
        for direction in _directions(learning.present[:, view], learning.absent[:, view])
    ]
    return max(attackers, key=lambda each: each[0])[1]


def _directions(present: Floats, absent: Floats) -> Iterator[Doubles]:
    """Return the mean shift, and Fisher's discriminant under several estimates of the noise."""
    shift = (present.astype(np.float64) - absent).mean(axis=0)
    yield shift
    noise = np.concatenate(
        [each - each.mean(axis=0, dtype=np.float64) for each in (present, absent)]
    )
    spread = noise.std(axis=0)
    # Under sparsity, a coordinate that is sent only now and then jumps by more than any record.
    always_sent = present.all(axis=0) & absent.all(axis=0)
    for used in (spread > 0, always_sent & (spread > 0))[: 1 if always_sent.all() else 2]:
        if not used.any():
            continue
        scale = used / (spread + _SPREAD_FLOOR * spread.mean())
        scaled = noise * scale
        # There are fewer trials than parameters, so the inverse is taken among the trials.
        products, overlaps = scaled @ scaled.T, scaled @ (shift * scale)
        for ridge in _RIDGES:
            padding = ridge * products.diagonal().mean() * np.eye(len(products))
            yield scale * (shift * scale - np.linalg.solve(products + padding, overlaps) @ scaled)


def _calibrated(view: int, direction: Doubles, trials: Trials) -> tuple[float, Distinguisher]:
    """Return the posterior of two Gaussian scores, and how far apart they lie."""
    present, absent = trials.present[:, view] @ direction, trials.absent[:, view] @ direction
    gap = max(float((present - absent).mean()), 0.0)
    # A release without any randomness has no variance to divide by.
    variance = (present.var(ddof=1) + absent.var(ddof=1)) / 2 + (gap / 100) ** 2
    slope = gap / variance if gap else 0.0
    sides = (trials.present[:, view], trials.absent[:, view])
    centre = np.mean([side.mean(axis=0, dtype=np.float64) for side in sides], axis=0)
    # Cautious answers narrow the range of the score, and with it the confidence limit.
    cap = float(expit(slope * (gap / 2 + 2 * np.sqrt(variance))))
    return slope * gap, Distinguisher(view, centre, slope * direction, cap)
