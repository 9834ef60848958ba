"""How well scores tell members from non-members, each figure with its 95% interval.

Ties count as half right, as they would if a coin broke them. Accuracy and F1 are those of a
sample with as many members as non-members.
"""

import math

import numpy as np
from scipy.stats import rankdata

from fedpriv.attacks.membership.result import FALSE_POSITIVE_RATES, Auc, MembershipScores, Roc
from fedpriv.core.arrays import Bools, Doubles
from fedpriv.core.intervals import share_interval
from fedpriv.core.result import Interval

_FEWEST_FALSE_POSITIVES = 5  # below this, a false-positive rate is not measurable


def figures(
    scores: Doubles, called: Bools, member: Bools, rows_per_person: int = 1
) -> MembershipScores:
    """Return all figures of an attack. `called` holds its own yes or no. One person's rows may be
    right or wrong together, so intervals count `rows_per_person` of them as one."""
    members, others = int(member.sum()), int((~member).sum())
    sizes = members / rows_per_person, others / rows_per_person
    hits, alarms = float(called[member].mean()), float(called[~member].mean())
    (hits_low, hits_high), (alarms_low, alarms_high) = map(share_interval, (hits, alarms), sizes)
    advantage, curve = hits - alarms, roc(scores, member)
    (tpr, tpr_interval), (rare, rare_interval) = (
        _tpr(curve, at, *sizes) for at in FALSE_POSITIVE_RATES
    )
    return MembershipScores(
        **auc_figures(scores, member, rows_per_person).given(),
        members=members,
        non_members=others,
        accuracy=(1 + advantage) / 2,
        f1=2 * hits / (1 + hits + alarms),
        advantage=advantage,
        advantage_interval=(
            advantage - math.hypot(hits - hits_low, alarms_high - alarms),
            advantage + math.hypot(hits_high - hits, alarms - alarms_low),
        ),
        tpr_at_1pct_fpr=tpr,
        tpr_at_1pct_fpr_interval=tpr_interval,
        tpr_at_01pct_fpr=rare,
        tpr_at_01pct_fpr_interval=rare_interval,
    )


def auc_figures(scores: Doubles, member: Bools, rows_per_person: int = 1) -> Auc:
    """The AUC with DeLong's variance, turned into an interval that stays within 0 and 1."""
    ranks = rankdata(np.nan_to_num(scores, nan=np.inf))
    inside, outside = np.sort(ranks[member]), np.sort(ranks[~member])
    # A rank among all, less the rank on its own side, counts the other side's lower scores.
    wins = (inside - rankdata(inside)) / len(outside)
    losses = (outside - rankdata(outside)) / len(inside)
    auc = float(wins.mean())
    variance = float(wins.var() / len(inside) + losses.var() / len(outside))
    pairs = min(len(inside), len(outside))
    # The variance is itself a guess in a small sample, so never claim more than pure chance would.
    worth = min(auc * (1 - auc) / variance, 1.5 * pairs) if variance > 0 else pairs
    return Auc(auc=auc, auc_interval=share_interval(auc, worth / rows_per_person))


def roc(scores: Doubles, member: Bools) -> tuple[Doubles, Doubles]:
    """False- and true-positive rates at each distinct score, from (0, 0) to (1, 1)."""
    _, level = np.unique(-scores, return_inverse=True)
    fpr, tpr = (
        np.append(0, np.bincount(level[side], minlength=level.max() + 1).cumsum()) / side.sum()
        for side in (~member, member)
    )
    return fpr, tpr


def roc_points(scores: Doubles, member: Bools) -> Roc:
    """The curve in at most 100 points, dense enough at low rates for a logarithmic axis."""
    others = int((~member).sum())
    counts = np.concatenate([np.geomspace(1, others, 60), np.linspace(0, others, 40)])
    rates = np.unique(counts.round()) / others
    found = _found_at(roc(scores, member), rates)
    return Roc(fpr=(0.0, *rates.round(6).tolist()), tpr=(0.0, *found.round(6).tolist()))


def tied_share(scores: Doubles, member: Bools) -> float:
    """The fraction of records whose score also belongs to a record on the other side."""
    return float(np.isin(scores, np.intersect1d(scores[member], scores[~member])).mean())


def _found_at(curve: tuple[Doubles, Doubles], rate: float | Doubles) -> Doubles:
    # Where the curve rises straight up, np.interp takes the last, highest point.
    return np.asarray(np.interp(rate, *curve))


def _tpr(
    curve: tuple[Doubles, Doubles], rate: float, members: float, others: float
) -> tuple[float, Interval] | tuple[None, None]:
    """Return the true-positive rate at `rate` with its interval, in which two errors add up: which
    members were drawn, and where the threshold really lies."""
    if rate * others < _FEWEST_FALSE_POSITIVES:
        return None, None
    found = float(_found_at(curve, rate))
    low, high = share_interval(found, members)
    strict, lax = (float(_found_at(curve, each)) for each in share_interval(rate, others))
    return found, (
        max(0.0, found - math.hypot(found - low, found - strict)),
        min(1.0, found + math.hypot(high - found, lax - found)),
    )
