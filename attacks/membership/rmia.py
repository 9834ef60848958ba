"""Compare how much the target favours a candidate with how much it favours other records.

Zarifzadeh, Liu and Shokri, "Low-Cost High-Power Membership Inference Attacks".
"""

from functools import partial
from itertools import product

import numpy as np
from scipy.special import expit

from fedpriv.attacks.membership.interface import Attacker, Guesses
from fedpriv.attacks.membership.references import references
from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.view import View

_TEMPERATURES = (1.0, 2.0, 4.0, 8.0)
_OFFLINE_SLOPES = (0.3, 0.6, 0.9, 1.0)


def attack(view: View, attacker: Attacker) -> Guesses:
    """Score at the temperature, and offline the slope, that do best on the shadows."""
    found = references(view, attacker)
    slopes = (None,) if attacker.settings.online else _OFFLINE_SLOPES
    choices = [partial(log_ratio, *each) for each in product(_TEMPERATURES, slopes)]
    ratios = found.combined(max(choices, key=found.auc_on_shadows))
    # The fraction of records that the candidate beats, with γ = 1 and the list as the population.
    beaten = np.searchsorted(np.sort(ratios), ratios) / len(ratios)
    return Guesses(beaten, details=found.details)


def log_ratio(
    temperature: float, slope: float | None, target: Doubles, shadows: Doubles, inside: Bools
) -> Doubles:
    """log Pr(x | target) / Pr(x). Offline, `slope` predicts the inside from the outside."""
    own, probabilities = expit(target / temperature), expit(shadows / temperature)

    def mean(side: Bools, otherwise: Doubles) -> Doubles:
        count, total = side.sum(axis=0), (probabilities * side).sum(axis=0)
        return np.where(count > 0, total / np.maximum(count, 1), otherwise)

    outside = mean(~inside, own)
    within = mean(inside, outside) if slope is None else slope * outside + 1 - slope
    return np.asarray(np.log(own + 1e-30) - np.log((outside + within) / 2 + 1e-30))
