"""The published figures of Ahmadzai and Nguyen, "Differential Private Federated Learning in
Geographically Distributed Public Administration Processes", Future Internet 16(7), 220, 2024.

Their data are not public. `opinion` stands in for their opinion survey, `wages` for their payroll.
"""

import math
import statistics
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from dp_accounting import GaussianDpEvent, SelfComposedDpEvent, ZCDpEvent, rdp
from scipy.optimize import brentq

from fedpriv.attacks.membership.result import Membership
from fedpriv.core.arrays import Doubles
from fedpriv.core.result import Estimate, estimate
from fedpriv.jobs.fedavg import training_event
from fedpriv.privacy.accounting import epsilon, guarantee
from fedpriv.runs.sweeps.groups import Group, over_seeds
from fedpriv.store.run import SavedRun

DELTA, ROUNDS, CLIENTS = 1e-5, 30, 7
_guarantee = lru_cache(maxsize=512)(guarantee)


class Table3(NamedTuple):
    """One column of their Table 3: each figure at the start and at the end of training."""

    accuracy: tuple[float, float]
    f1: tuple[float, float]
    epsilon: tuple[float, float]
    rdp: tuple[float, float]


# By our table, and by noise multiplier.
TABLE_3: dict[str, dict[float, Table3]] = {
    "opinion": {
        2: Table3((0.95, 0.95), (0.94, 0.94), (0.01, 0.23), (45.29, 14.43)),
        4: Table3((0.94, 0.95), (0.93, 0.94), (0.00, 0.08), (62.86, 25.00)),
        6: Table3((0.94, 0.95), (0.93, 0.93), (0.00, 0.04), (63.00, 33.29)),
        8: Table3((0.94, 0.96), (0.93, 0.93), (0.00, 0.02), (100.14, 40.14)),
        10: Table3((0.96, 0.96), (0.92, 0.92), (0.00, 0.01), (118.71, 46.29)),
    },
    "wages": {
        2: Table3((0.98, 0.89), (0.99, 0.93), (0.03, 0.14), (52.57, 19.14)),
        4: Table3((0.89, 0.90), (0.93, 0.89), (0.00, 0.04), (63.00, 32.43)),
        6: Table3((0.90, 0.89), (0.89, 0.86), (0.00, 0.02), (90.86, 42.43)),
        8: Table3((0.89, 0.89), (0.86, 0.85), (0.00, 0.01), (128.00, 50.43)),
        10: Table3((0.89, 0.91), (0.85, 0.85), (0.00, 0.004), (128.00, 56.43)),
    },
}

# Their Tables 4 and 5: the attack's accuracy for each of the seven clients.
ATTACK_ACCURACY: dict[str, dict[float, tuple[float, ...]]] = {
    "opinion": {
        0: (0.95, 0.95, 0.95, 0.95, 0.95, 0.96, 0.95),
        2: (0.91, 0.89, 0.89, 0.90, 0.91, 0.90, 0.89),
        4: (0.79, 0.79, 0.79, 0.79, 0.78, 0.78, 0.79),
        6: (0.67, 0.69, 0.69, 0.72, 0.70, 0.72, 0.73),
        8: (0.62, 0.62, 0.63, 0.61, 0.62, 0.59, 0.59),
        10: (0.54, 0.47, 0.45, 0.51, 0.49, 0.46, 0.46),
    },
    "wages": {
        0: (0.91, 0.94, 0.95, 0.97, 0.95, 0.94, 0.94),
        2: (0.91, 0.91, 0.92, 0.90, 0.87, 0.92, 0.89),
        4: (0.81, 0.80, 0.85, 0.84, 0.79, 0.77, 0.83),
        6: (0.63, 0.64, 0.68, 0.75, 0.67, 0.68, 0.64),
        8: (0.60, 0.51, 0.69, 0.50, 0.54, 0.48, 0.49),
        10: (0.39, 0.44, 0.45, 0.45, 0.34, 0.37, 0.66),
    },
}


def published_attack(dataset: str, multiplier: float | None) -> float | None:
    clients = ATTACK_ACCURACY.get(dataset, {}).get(multiplier or 0)
    return statistics.fmean(clients) if clients else None


class AttackScores(NamedTuple):
    accuracy: Estimate | None
    f1: Estimate | None
    auc: Estimate | None
    tpr: Estimate | None  # at 1% false positives


def attack_scores(group: Group, attack: str, region: str | None = None) -> AttackScores:
    """Return one attack's scores over the seeds, in one region or in all."""
    ran = [one for each in group.summaries if isinstance(one := each.first(attack), Membership)]
    found = [each for one in ran if (each := one.regions.get(region) if region else one)]
    return AttackScores(
        over_seeds(Estimate(each.accuracy) for each in found),
        over_seeds(Estimate(each.f1) for each in found),
        over_seeds(each.auc_estimate for each in found),
        over_seeds(each.tpr_estimate for each in found),
    )


def task_scores(group: Group, region: str) -> list[Estimate | None]:
    """Return a region's accuracy and F1 over the seeds."""
    found = [one for each in group.summaries if (one := each.utility.regions.get(region))]
    accuracies = over_seeds(estimate(one.accuracy) for one in found)
    return [accuracies, over_seeds(estimate(one.f1) for one in found)]


def learning_curves(group: Group) -> Doubles:
    """Return the scores by kind (accuracy, F1), then by round from 0 on, then by seed."""
    curves = [each.utility.by_round for each in group.summaries if each.utility.by_round]
    return np.stack([(each.accuracy, each.f1) for each in curves], axis=-1)


def first_and_last_scores(group: Group) -> list[list[Estimate | None]]:
    """Return the accuracy and the F1 over the seeds, after the first round and the last."""
    ends = learning_curves(group)[:, [1, -1]].tolist()
    return [[over_seeds(map(Estimate, seeds)) for seeds in kind] for kind in ends]


def first_and_last_budget(group: Group) -> tuple[list[float], list[float | None]]:
    """Return the worst ε, and the mean best Rényi order, after the first round and the last."""
    run = group.finished[0].run
    ends = [spent_after(run, n, range(len(run.recipe.names))) for n in (1, run.recipe.rounds)]
    return [end[0] if end else math.inf for end in ends], [end[1] if end else None for end in ends]


def budget_by_round(group: Group) -> dict[int, tuple[float, float]]:
    """Return the worst region's ε and best Rényi order after some of the rounds."""
    run, regions = group.finished[0].run, group.summaries[0].privacy.regions.values()
    worst = int(np.argmax([each.epsilon or 0 for each in regions]))
    rounds = np.unique(np.geomspace(1, run.recipe.rounds, 6).round().astype(int)).tolist()
    return {number: each for number in rounds if (each := spent_after(run, number, [worst]))}


def spent_after(run: SavedRun, rounds: int, regions: Iterable[int]) -> tuple[float, float] | None:
    """Return the regions' worst ε and the mean of their best Rényi orders; None without noise."""
    recipe, found = run.recipe, []
    for region in regions:
        asked = sum(region in each for each in recipe.schedule[:rounds])
        event = training_event(recipe.regions[region], asked)
        found.append(_guarantee(event, run.settings.mechanism.delta))
    known = [(each.epsilon, each.rdp_order) for each in found if each.epsilon and each.rdp_order]
    if not known or any(each.epsilon is None for each in found):
        return None
    return max(spent for spent, _ in known), statistics.fmean(order for _, order in known)


def algorithm_1_noise() -> float:
    """Return Algorithm 1's noise multiplier: ε times the classical σ = √(2 ln(1.25/δ)) / ε."""
    return math.sqrt(2 * math.log(1.25 / DELTA))


def algorithm_1_epsilon() -> float:
    """What that noise would give over the paper's rounds, had the updates a known sensitivity."""
    return epsilon(SelfComposedDpEvent(GaussianDpEvent(algorithm_1_noise()), ROUNDS), DELTA)


def least_epsilon(order: float, delta: float = DELTA) -> float:
    """What the Rényi accountant reports at this order even for a vanishing divergence.

    It is convex in the order, so it also holds for a mean of ε beside a mean of orders.
    """
    return float(rdp.compute_epsilon([order], [1e-9], delta)[0])


def implied_delta(order: float, reported: float) -> float:
    """The δ at which the accountant reports this ε and finds this order the best.

    The divergence is taken as proportional to the order: exact for a Gaussian mechanism, and
    close for a subsampled one at these noise levels.
    """

    def excess(log_delta: float) -> float:
        delta = math.exp(log_delta)
        divergence = _divergence_per_order(order, delta) * order
        return divergence + _conversion(order, delta) - reported

    return math.exp(brentq(excess, math.log(1e-30), -math.log(order)))


def restated_epsilon(order: float, reported: float) -> float:
    """The ε at the paper's δ of a mechanism that gives `reported` at the implied δ."""
    event = ZCDpEvent(_divergence_per_order(order, implied_delta(order, reported)))
    return float(rdp.RdpAccountant(range(2, 2049)).compose(event).get_epsilon(DELTA))


def _conversion(order: float, delta: float) -> float:
    """What the accountant adds to a divergence, unclamped so that it can be solved for δ."""
    return math.log1p(-1 / order) - math.log(delta * order) / (order - 1)


def _divergence_per_order(order: float, delta: float) -> float:
    """The slope for which `order` gives the least ε: the derivative in the order is then zero."""
    return -math.log(delta * order) / (order - 1) ** 2
