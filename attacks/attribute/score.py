"""Score an inferred column. Only what the model adds for members beyond others is a leak."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import binomtest

from fedpriv.attacks.results import InferredColumn
from fedpriv.core.arrays import Bools
from fedpriv.core.result import Interval


@dataclass(frozen=True)
class Hits:
    """For each person of a group, whether the guess was right."""

    with_model: Bools
    imputed: Bools

    @property
    def gain(self) -> tuple[float, float]:
        """The mean of what the model adds, and that mean's variance."""
        gains = self.with_model.astype(np.float64) - self.imputed
        # Half a person on either side keeps the interval honest when few guesses differ.
        padded = (np.abs(gains).sum() + 1) / (len(gains) + 2)
        return float(gains.mean()), float(max(0, padded - gains.mean() ** 2) / len(gains))


def score_column(members: Hits, others: Hits, columns_tried: int) -> InferredColumn:
    """Return a column's figures. The advantage's interval holds for all columns tried together."""
    (inside, inside_variance), (outside, outside_variance) = members.gain, others.gain
    # An attacker can ignore a model that misleads, so harm to either group counts as nothing.
    advantage = max(inside, 0.0) - max(outside, 0.0)
    margin = float(ndtri(1 - 0.025 / columns_tried)) * (inside_variance + outside_variance) ** 0.5
    return InferredColumn(
        member_accuracy=members.with_model.mean(),
        member_accuracy_interval=_wilson(members.with_model),
        non_member_accuracy=others.with_model.mean(),
        non_member_accuracy_interval=_wilson(others.with_model),
        baseline_accuracy=members.imputed.mean(),
        baseline_accuracy_interval=_wilson(members.imputed),
        non_member_baseline_accuracy=others.imputed.mean(),
        non_member_baseline_accuracy_interval=_wilson(others.imputed),
        advantage=advantage,
        advantage_interval=(max(-1.0, advantage - margin), min(1.0, advantage + margin)),
        leak=advantage > margin,
    )


def _wilson(hits: Bools) -> Interval:
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return low, high
