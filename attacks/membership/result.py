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
        """Whether the AUC, or the rate of members found, lies clearly above its proven limit."""
        if self.bound is None:
            return False
        # Twice the interval's reach, or one of many attacks would pass a tight bound by chance.
        least_auc = 2 * self.auc_interval[0] - self.auc
        least_found = 2 * self.tpr_lower - (self.tpr_at_1pct_fpr or 0)
        return least_auc > self.bound.auc or least_found > self.bound.tpr_at_1pct_fpr


@dataclass(frozen=True)
class Strongest:
    quoted: str  # the attack with the highest lower limit: the highest estimate favours noise
    result: Membership  # that attack's
    found: bool  # whether it beats chance, after allowing for the number tried
    level_with: list[str]  # if found, the attacks that the figures cannot separate from it
    tried: list[str]
    auc_upper: float  # what the figures leave possible for any of the attacks tried
    own: dict[str, Membership]  # those on the observer's own view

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


def _best(observer: Observer, tried: Mapping[str, Membership]) -> Strongest:
    # The lower end of each AUC's interval is widened by Bonferroni's correction.
    quantile = NormalDist().inv_cdf
    widening = quantile(1 - _ALPHA / 2 / len(tried)) / quantile(1 - _ALPHA / 2)
    lower = {name: r.auc - widening * (r.auc - r.auc_interval[0]) for name, r in tried.items()}
    upper = {name: result.auc_interval[1] for name, result in tried.items()}
    quoted = max(lower, key=lower.__getitem__)
    best, found = tried[quoted], lower[quoted] > 0.5
    level = [name for name in tried if name != quoted and upper[name] >= best.auc_interval[0]]
    own = {name: result for name, result in tried.items() if result.observer == observer}
    return Strongest(
        quoted, best, found, level if found else [], list(tried), max(upper.values()), own
    )
