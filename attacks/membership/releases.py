"""The finest sums of updates that an observer can tell apart."""

from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Recipe
from fedpriv.core.view import View


@dataclass(frozen=True)
class Release:
    number: int  # of the round
    before: Floats
    update: Floats  # the regions' updates, weighted and added
    weights: dict[str, float]

    def is_sparse(self, recipe: Recipe) -> bool:
        """Return whether its zeros are coordinates that the sender left out."""
        alone = list(self.weights.values()) == [1.0]
        return alone and recipe.plan(next(iter(self.weights))).share < 1


def release_series(view: View) -> list[list[Release]]:
    """Return a series for each region whose updates were seen, and one for the sum of the others.

    A region that observes takes its own update out of the sum, and has no series for it.
    """
    series: dict[str | None, list[Release]] = {}
    for seen in view.rounds:
        for name in seen.updates.keys() - {view.region}:
            alone = Release(seen.number, seen.sent_to(name), seen.updates[name], {name: 1.0})
            series.setdefault(name, []).append(alone)
        if hidden := {n: weight for n, weight in seen.weights.items() if n not in seen.updates}:
            known = sum(seen.weights[name] * update for name, update in seen.updates.items())
            total = seen.aggregate.astype(np.float32)
            rest = Release(seen.number, seen.sent_to(*hidden), total - known, hidden)
            series.setdefault(None, []).append(rest)
    return [series[name] for name in [*view.recipe.names, None] if name in series]


def senders(series: list[Release]) -> set[str]:
    return {name for release in series for name in release.weights}
