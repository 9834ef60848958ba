"""The most that any attack could reach on a run, and on what grounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedpriv.attacks.membership.score import RATES
from fedpriv.core.files import Json
from fedpriv.core.settings.base import Observer
from fedpriv.core.stored.run import SavedRun
from fedpriv.privacy.risk import UNBOUNDED, Risk, chance, proven_risk, worst_risk
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs.guarantees import region_events, scoring_events


@dataclass(frozen=True)
class Bounds:
    pooled: Json | None
    regions: dict[str, Json | None]


def proven_bounds(run: SavedRun, names: Sequence[str]) -> Bounds:
    tradeoffs = region_tradeoffs(run)
    pooled = worst_of([tradeoffs[name] for name in names])
    return Bounds(bound(pooled), {name: bound(tradeoffs[name]) for name in names})


def region_tradeoffs(run: SavedRun) -> dict[str, Tradeoff]:
    curves = {name: Tradeoff.of(event) for name, event in region_events(run).items()}
    for name, event in scoring_events(run).items():
        curves[name] = worst_of([curves[name], Tradeoff.of(event)])
    return curves


def worst_of(tradeoffs: Sequence[Tradeoff]) -> Tradeoff:
    """A curve that holds for a record of any of the regions, and so for figures that pool them."""
    widest = max(tradeoffs, key=lambda tradeoff: tradeoff.epsilons[-1]).epsilons
    # δ is convex in e^ε, so a chord between two of its points lies above it.
    deltas = [np.interp(np.exp(widest), np.exp(each.epsilons), each.deltas) for each in tradeoffs]
    return Tradeoff(widest, np.max(deltas, axis=0))


def bound(tradeoff: Tradeoff) -> Json | None:
    """None where nothing is guaranteed."""
    if tradeoff.deltas[-1] >= 1:
        return None
    found = {key: float(tradeoff.max_tpr(rate)) for key, rate in RATES.items()}
    return {"auc": tradeoff.max_auc(), "advantage": tradeoff.max_advantage(), **found}


Basis = Literal["proven", "assumed", "trivial"]

BASES: dict[Basis, str] = {
    "proven": "Proven by differential privacy.",
    "assumed": "Zero by assumption: the encryption holds, and no key holder helps the server.",
    "trivial": "Nothing is proven: this is the most that anything can leak.",
}


@dataclass(frozen=True)
class Bound:
    basis: Basis
    risk: Risk


def bound_for(run: SavedRun, observer: Observer, fpr: float, delta: float) -> Bound:
    """For the worst record of the worst region, over all rounds.

    Every observer's view is a function of the regions' releases, so one guarantee covers all.
    Nothing is claimed for the noise that other regions add to a sum: they might not.
    """
    if observer == "server" and run.recipe.aggregation == "ckks":
        return Bound("assumed", chance(fpr))
    risk = worst_risk(region_risks(run, fpr, delta).values())
    return Bound("trivial" if risk == UNBOUNDED else "proven", risk)


def region_risks(run: SavedRun, fpr: float, delta: float) -> dict[str, Risk]:
    return {name: proven_risk(event, delta, fpr) for name, event in region_events(run).items()}
