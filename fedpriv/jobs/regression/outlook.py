"""What a regression will give, told beforehand from its numbers of rows and terms."""

import math
from collections.abc import Sequence

from fedpriv.datasets.encoding import OTHER
from fedpriv.jobs.regression.inference import noise_edge

# What is usual in the last round: its clip norms for each term, and its parts of the whole μ².
_SQUARED_SCORE_CLIP, _SCORE_PART = 13.0, 0.55
_CURVATURE_CLIP, _CURVATURE_PART = 1.6, 0.3
_LEAST_NOISE = 0.1  # beside the sampling variance


def usual_terms(names: Sequence[str]) -> list[str]:
    """Return the terms that are likely to stay. One for unlisted labels seldom does."""
    return [name for name in names if f"{OTHER}]" not in name] or list(names)


def widening(people: float, terms: int, mu: float) -> float:
    """Return about how many times wider the noise makes an interval. It is infinite if hopeless."""
    if (lost := _fewest_people(terms, mu) / max(people, 1)) >= 1:
        return math.inf
    noise = _SQUARED_SCORE_CLIP * terms / (_SCORE_PART * mu**2 * people)
    return math.sqrt(1 + _LEAST_NOISE + noise) / (1 - lost)


def useful_mu(people: float, terms: int) -> float:
    """Return a μ with which most coefficients are estimable."""
    return 3 * _fewest_people(terms, 1.0) / max(people, 1)


def _fewest_people(terms: int, mu: float) -> float:
    """Return below how many people the noise drowns all of the curvature."""
    stddev = _CURVATURE_CLIP * terms / (mu * math.sqrt(_CURVATURE_PART))
    return float(noise_edge(stddev, terms - 1))
