"""What a membership attack found, and which attack is the strongest for each observer."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, get_args

from pydantic import Field

from fedpriv.core.result import Estimate, Finding, Interval, Result, estimate
from fedpriv.core.settings.base import Observer

FALSE_POSITIVE_RATES = (0.01, 0.001)  # at which an attack is scored
_ALPHA = 0.05


def far_above(limit: float, value: float, low: float) -> bool:
    """Return whether a figure, whose interval begins at `low`, contradicts its proven limit.

    That takes twice its margin of error, or one of many figures would pass a tight limit by chance.
    """
    return 2 * low - value > limit


class Auc(Result):
    auc: float
    auc_interval: Interval

    @property
    def leak(self) -> bool:
        """Whether it clearly beats chance."""
        return self.auc_interval[0] > 0.5

    @property
    def auc_estimate(self) -> Estimate:
        return Estimate(self.auc, *self.auc_interval)


class MembershipScores(Auc):
    """A true-positive rate is None where the non-members are too few to measure it."""

    members: int
    non_members: int
    accuracy: float
    f1: float
    advantage: float
    advantage_interval: Interval
    tpr_at_1pct_fpr: float | None
    tpr_at_1pct_fpr_interval: Interval | None
    tpr_at_01pct_fpr: Annotated[float | None, Field(alias="tpr_at_0.1pct_fpr")]
    tpr_at_01pct_fpr_interval: Annotated[Interval | None, Field(alias="tpr_at_0.1pct_fpr_interval")]

    @property
    def tpr_estimate(self) -> Estimate | None:
        """The true-positive rate at 1% false positives, with its interval."""
        return estimate(self.tpr_at_1pct_fpr, self.tpr_at_1pct_fpr_interval)

    @property
    def tpr_lower(self) -> float:
        """The lower limit of that rate: the fraction of the members that it surely picks out."""
        return self.tpr_at_1pct_fpr_interval[0] if self.tpr_at_1pct_fpr_interval else 0.0

    @property
    def picks_out(self) -> bool:
        """Whether it clearly finds more than guessing's 1% of the members, whatever its AUC."""
        return self.tpr_lower > 0.01

    @property
    def exposes(self) -> bool:
        """Whether it clearly beats guessing, over all members or for a few."""
        return self.leak or self.picks_out

    def refutes(self, bound: "MembershipBound | None") -> bool:
        """Return whether the AUC, or the rate of members found, is far above its proven limit."""
        if bound is None:
            return False
        found = self.tpr_at_1pct_fpr or 0
        return far_above(bound.auc, self.auc, self.auc_interval[0]) or far_above(
            bound.tpr_at_1pct_fpr, found, self.tpr_lower
        )

    def tpr_at(self, fpr: float) -> tuple[float, Interval] | None:
        """Return the true-positive rate and its interval, if it was measured at `fpr`."""
        rate, interval = {
            0.01: (self.tpr_at_1pct_fpr, self.tpr_at_1pct_fpr_interval),
            0.001: (self.tpr_at_01pct_fpr, self.tpr_at_01pct_fpr_interval),
        }.get(fpr, (None, None))
        return None if rate is None or interval is None else (rate, interval)


class MembershipBound(Result):
    """The most that any attack can reach under the guarantee."""

    auc: float
    advantage: float
    tpr_at_1pct_fpr: float
    tpr_at_01pct_fpr: Annotated[float, Field(alias="tpr_at_0.1pct_fpr")]


class BoundedScores(MembershipScores):
    bound: MembershipBound | None  # None where nothing is guaranteed


class Roc(Result):
    fpr: tuple[float, ...]
    tpr: tuple[float, ...]


class Ties(Result):
    tied_share: float  # of records whose score also belongs to a record on the other side
    identical_share: float
    auc_ceiling: float  # the best that scores can do when identical records must share one
    auc_without_twins: float | None = None


class KnownLeak(Auc):
    found: bool


class Controls(Result):
    shuffled: Auc  # the same scores against shuffled answers
    known_leak: KnownLeak  # the same attack on a federation that is known to leak


class AttackDetails(Result):
    """How an attack ran. Each sets the fields that apply to it, and none is personal."""

    shadows: int | None = None
    shadow_records: int | None = None
    online: bool | None = None
    ridge: float | None = None
    levelling: float | None = None
    round_groups: int | None = None
    replays: int | None = None  # of the whole training, each with traps for other people
    limited: str | None = None  # what held it below its full strength, in a sentence


class Membership(AttackDetails, BoundedScores, Finding):
    knowledge: str
    known_share: float
    roc: Roc
    ties: Ties
    controls: Controls
    regions: dict[str, BoundedScores]
    classes: dict[str, MembershipScores]

    @property
    def refuted(self) -> bool:
        return self.refutes(self.bound)


@dataclass(frozen=True)
class Strongest:
    quoted: str  # the attack with the highest lower limit: the highest estimate favours noise
    result: Membership  # that attack's
    found: bool  # whether it beats chance, after allowing for the number tried
    tried: dict[str, Membership]  # all that the observer could make
    own: dict[str, Membership]  # those on the observer's own view

    @property
    def leaks(self) -> bool:
        """Whether an attack beats guessing: over all records, for a few, or in one region."""
        return self.found or self.surest.picks_out or self.exposed_region is not None

    @property
    def surest(self) -> Membership:
        """The quoted attack's result, unless another clearly picks out more members."""
        other = max(self.tried.values(), key=lambda each: each.tpr_lower)
        is_clear = other.picks_out and other.tpr_lower > (self.result.tpr_at_1pct_fpr or 0)
        return other if is_clear else self.result

    @property
    def exposed_region(self) -> tuple[str, Auc] | None:
        """The region in which an attack most clearly beats chance, if there is one.

        A small region can lie open while the figure for all regions together shows nothing.
        """
        scores = [pair for each in self.tried.values() for pair in each.regions.items()]
        best = max(scores, key=lambda pair: _least_auc(pair[1], len(scores)), default=None)
        return best if best and _least_auc(best[1], len(scores)) > 0.5 else None

    @property
    def auc_upper(self) -> float:
        """The highest AUC that the figures leave possible, overall or in an exposed region."""
        results: list[Auc] = [*self.tried.values()]
        if region := self.exposed_region:
            results.append(region[1])
        return max(each.auc_interval[1] for each in results)

    @property
    def passed_a_control(self) -> bool:
        """Whether any attack on the observer's own view found the leak that is known to exist."""
        return any(each.controls.known_leak.found for each in self.own.values())

    @property
    def telling(self) -> tuple[str, Membership]:
        """The attack to quote to lay readers. One with a low AUC may still expose a few people."""
        surest = max(self.own.items(), key=lambda each: each[1].tpr_lower)
        if surest[1].tpr_lower > max(0.01, self.result.tpr_at_1pct_fpr or 0):
            return surest
        if self.found:
            return self.quoted, self.result
        # Among attacks that all fail, the telling one is an attack on what this observer sees.
        return max(self.own.items(), key=lambda each: each[1].auc_interval[0])


def within_reach(observer: Observer) -> list[Observer]:
    """Return the observer, and the weaker observers whose attacks it could also run."""
    return [observer, "server", "model"] if observer == "malicious_server" else [observer, "model"]


def strongest(attacks: Mapping[str, Mapping[Observer, Finding]]) -> dict[Observer, Strongest]:
    """Return the strongest membership attack of each observer that was tested.

    Whoever sees the rounds also has the final model, so the attacks on that count for them too.
    So do the server's for a malicious one.
    """
    found = {}
    for observer in get_args(Observer):
        if any(isinstance(each.get(observer), Membership) for each in attacks.values()):
            seen = {
                name: next((each[who] for who in within_reach(observer) if who in each), None)
                for name, each in attacks.items()
            }
            tried = {name: one for name, one in seen.items() if isinstance(one, Membership)}
            found[observer] = _best(observer, tried)
    return found


def _best(observer: Observer, tried: dict[str, Membership]) -> Strongest:
    lower = {name: _least_auc(result, len(tried)) for name, result in tried.items()}
    quoted = max(lower, key=lower.__getitem__)
    own = {name: result for name, result in tried.items() if result.observer == observer}
    return Strongest(quoted, tried[quoted], lower[quoted] > 0.5, tried, own)


def _least_auc(result: Auc, tried: int) -> float:
    """Return the lower end of its interval, after Bonferroni's correction for so many tries."""
    quantile = NormalDist().inv_cdf
    widening = quantile(1 - _ALPHA / 2 / tried) / quantile(1 - _ALPHA / 2)
    return result.auc - widening * (result.auc - result.auc_interval[0])
