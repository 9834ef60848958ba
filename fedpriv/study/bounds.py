"""The most that any membership attack could reach on a run, overall and in each region."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.attacks.scoring.membership import RATES
from fedpriv.core.files import Json
from fedpriv.core.saved_run import SavedRun
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.study.guarantees import region_events, scoring_events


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
