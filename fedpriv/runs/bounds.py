"""The most that any attack could reach on a run, and on what grounds."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from dp_accounting import DpEvent, NoOpDpEvent

from fedpriv.attacks.membership.result import Membership, MembershipBound
from fedpriv.attacks.results import Basis
from fedpriv.core.settings.base import Observer
from fedpriv.jobs.fedavg import training_event
from fedpriv.models.explanation.result import Explanation
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.risk import UNBOUNDED, Risk, chance, proven_risk, worst_risk
from fedpriv.privacy.terms import after
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs.explain import explanation_of
from fedpriv.runs.guarantees import region_events
from fedpriv.runs.results import Summary
from fedpriv.store.older import lost_its_counts
from fedpriv.store.run import SavedRun

# Each point costs a run of the accountant, and ε bends most in the first rounds.
_FRACTIONS_OF_ROUNDS = (0.03, 0.2, 0.5)


@dataclass(frozen=True)
class RunResults:
    """All that a report shows of a run: its summary, and the curves that its guarantee implies.

    A curve is accounted when it is first asked for. The summary may be a copy with names changed.
    """

    run: SavedRun
    summary: Summary

    @cached_property
    def tradeoff(self) -> Tradeoff | None:
        """The curve that no attack on any region can pass. None where nothing is guaranteed."""
        if self.summary.privacy.epsilon is None:
            return None
        return pooled_tradeoff(self.run)

    @cached_property
    def explanation(self) -> Explanation | None:
        """None where this copy of the run cannot read the model, or its counts are missing."""
        if lost_its_counts(self.run):
            return None
        return explanation_of(self.run) if (self.run.path / "model.safetensors").exists() else None

    @cached_property
    def bound(self) -> MembershipBound | None:
        """The most that any membership attack can reach."""
        return bound(self.tradeoff) if self.tradeoff else None

    @property
    def recorded_bound(self) -> MembershipBound | None:
        """`bound`, without any accounting where an attack's result holds it already."""
        stored = (one.bound for _, one in self.summary.findings() if isinstance(one, Membership))
        # A region's own copy of a deployment records the bound of that region alone.
        found = next(stored, None) if self.run.manifest.origin == "simulation" else None
        return found or self.bound

    def epsilon_by_round(self, region: str) -> dict[int, float]:
        """Return the ε of a region of the summary after some of the rounds, if it has one."""
        recipe, privacy = self.run.recipe, self.summary.privacy
        position, spent = list(privacy.regions).index(region), privacy.regions[region]
        if spent.epsilon is None:
            return {}
        asked = np.cumsum([position in each for each in recipe.schedule]).tolist()
        repeated = spent.rounds - asked[-1]  # when is not known, so counted from the start
        early = {max(round(fraction * recipe.rounds), 1) for fraction in _FRACTIONS_OF_ROUNDS}
        before = self.run.log().drafts
        curve = {0: epsilon(after(before, NoOpDpEvent()), privacy.delta) if before else 0.0}
        for number in sorted(early - {recipe.rounds}):
            event = training_event(recipe.regions[position], max(asked[number - 1] + repeated, 0))
            curve[number] = min(epsilon(after(before, event), privacy.delta), spent.epsilon)
        return curve | {recipe.rounds: spent.epsilon}


def pooled_tradeoff(run: SavedRun, names: Collection[str] | None = None) -> Tradeoff:
    """Return a curve that holds for any record of these regions, or of all."""
    events = _events_of_records(run)
    chosen = [event for name in names or events for event in events[name]]
    return Tradeoff.worst(chosen, run.settings.mechanism.delta)


def region_tradeoffs(run: SavedRun) -> dict[str, Tradeoff]:
    events, delta = _events_of_records(run), run.settings.mechanism.delta
    return {name: Tradeoff.worst(own, delta) for name, own in events.items()}


def _events_of_records(run: SavedRun) -> dict[str, list[DpEvent]]:
    """Return each region's events for its training rows and for its held-out rows, apart."""
    parts = region_events(run), region_events(run, "test")
    return {name: [part[name] for part in parts if name in part] for name in parts[0]}


def bound(tradeoff: Tradeoff) -> MembershipBound | None:
    """Return the most that any attack can reach, or None where nothing is guaranteed."""
    if tradeoff.deltas[-1] >= 1:
        return None
    return MembershipBound(
        auc=tradeoff.max_auc(),
        advantage=tradeoff.max_advantage(),
        tpr_at_1pct_fpr=float(tradeoff.max_tpr(0.01)),
        tpr_at_01pct_fpr=float(tradeoff.max_tpr(0.001)),
    )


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
    """Return the bound for the worst record of the worst region, over all rounds.

    Every observer's view is a function of the regions' releases, so one guarantee covers all.
    Other regions' noise counts under `distributed` alone, and there less the colluders'.
    """
    if observer == "server" and run.recipe.aggregation == "ckks":
        return Bound("assumed", chance(fpr))
    risk = worst_risk(region_risks(run, fpr, delta).values())
    return Bound("trivial" if risk == UNBOUNDED else "proven", risk)


def region_risks(run: SavedRun, fpr: float, delta: float) -> dict[str, Risk]:
    return {name: proven_risk(event, delta, fpr) for name, event in region_events(run).items()}
