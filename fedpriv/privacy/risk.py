"""One guarantee in every unit that a budget can be stated in."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from dp_accounting import DpEvent

from fedpriv.privacy.accounting import epsilon, guarantee
from fedpriv.privacy.leakage import TOTAL_LEAKAGE, leakage_of, max_belief
from fedpriv.privacy.tolerance import Measure, Tolerance
from fedpriv.privacy.tradeoff import Tradeoff


@dataclass(frozen=True)
class Risk:
    """Upper bounds that hold for every attacker, even one who knows all other records."""

    epsilon: float | None  # None where nothing is guaranteed
    leakage: float
    tpr: float  # members found, at the budget's false-positive rate
    auc: float
    guessing_accuracy: float  # on whether one record is a member, at even odds

    def of(self, measure: Measure) -> float:
        value: float | None = getattr(self, measure)
        return float("inf") if value is None else value


UNBOUNDED = Risk(None, TOTAL_LEAKAGE, 1.0, 1.0, 1.0)


def chance(fpr: float) -> Risk:
    """Of an observer who learns nothing."""
    return Risk(0.0, 0.0, fpr, 0.5, 0.5)


@lru_cache(maxsize=1024)
def proven_risk(event: DpEvent, delta: float, fpr: float) -> Risk:
    curve, spent = Tradeoff.of(event), guarantee(event, delta).epsilon
    if curve.deltas[-1] >= 1:
        return replace(UNBOUNDED, epsilon=spent)
    return Risk(
        epsilon=spent,
        leakage=_on_curve(curve, "leakage", fpr),
        tpr=_on_curve(curve, "tpr", fpr),
        auc=_on_curve(curve, "auc", fpr),
        guessing_accuracy=(1 + curve.max_advantage()) / 2,
    )


def worst_risk(risks: Iterable[Risk]) -> Risk:
    """The largest of each figure. A record is in one region, so risks never add up."""
    columns = zip(*(vars(risk).values() for risk in risks), strict=True)
    epsilons, *others = columns
    return Risk(None if None in epsilons else max(epsilons), *map(max, others))


def overspend(event: DpEvent, budget: Tolerance, delta: float) -> float:
    """The largest ratio of a risk to its limit, each counted from chance. Up to 1 is within."""
    limits, least = budget.limits(), chance(budget.fpr)
    curve = Tradeoff.of(event) if set(limits) != {"epsilon"} else None

    def spent(measure: Measure) -> float:
        if curve is None or measure == "epsilon":
            return epsilon(event, delta)
        return _on_curve(curve, measure, budget.fpr)

    return max(
        (spent(measure) - least.of(measure)) / (limit - least.of(measure))
        for measure, limit in limits.items()
    )


def _on_curve(curve: Tradeoff, measure: Measure, fpr: float) -> float:
    if measure == "leakage":
        return leakage_of(max_belief(curve))
    return float(curve.max_tpr(fpr)) if measure == "tpr" else curve.max_auc()
