"""The `frontier` experiment: each protection's leakage against its loss of accuracy."""

from dataclasses import dataclass

import numpy as np

from fedpriv.core.settings.base import Observer
from fedpriv.privacy.no_free_lunch import NoFreeLunch, no_free_lunch
from fedpriv.privacy.risk import UNBOUNDED
from fedpriv.privacy.tolerance import Tolerance
from fedpriv.runs.bounds import Bound
from fedpriv.runs.sweeps.protections import Protection, protections
from fedpriv.runs.sweeps.select import read_selection
from fedpriv.runs.sweeps.sweep import Sweep


@dataclass(frozen=True)
class Place:
    """Where a protection lies on the frontier."""

    number: int
    protection: Protection
    loss: float  # of accuracy: on paired seeds if all protections have them, or against the best
    selected: bool

    def bound(self, observer: Observer) -> Bound:
        if self.protection.refuted:
            return Bound("trivial", UNBOUNDED)
        delta = self.protection.settings.mechanism.delta
        return self.protection.bound(observer, Tolerance().fpr, delta)

    def lower(self, observer: Observer) -> float | None:
        """Return the first measured run's: the largest of several would overstate confidence."""
        return next((each.lower_bound for each in self.protection.measured_leakage(observer)), None)

    def auc(self, observer: Observer) -> float | None:
        return next((each.result.auc for each in self.protection.attacks(observer)), None)


def places(sweep: Sweep) -> list[Place]:
    selection, found = read_selection(sweep), protections(sweep)
    paired, best = all(each.loss for each in found), max(each.merit for each in found)
    return [
        Place(
            number,
            each,
            each.loss.mean if paired and each.loss else best - each.merit,
            selection is not None and any(job.number == selection.job for job in each.jobs),
        )
        for number, each in enumerate(found, 1)
    ]


def randomised_response() -> dict[float, NoFreeLunch]:
    """Return the theorem's terms by the chance of flipping a release, which is right 3 in 4."""
    release = np.array([[0.75, 0.25], [0.25, 0.75]])
    flips = np.linspace(0, 0.5, 51).tolist()
    return {p: no_free_lunch(release, release @ [[1 - p, p], [p, 1 - p]]) for p in flips}
