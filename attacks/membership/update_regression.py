"""Explain the updates as a weighted sum of the candidates' gradients, and score by weight.

It tunes itself on a shadow run, and reads the first layer alone. With one hidden layer and two
classes that loses next to nothing: a ReLU is homogeneous, so the last layer's gradient follows from
the first's. Where many records share few inputs, the updates hold fewer numbers than candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership.interface import Attacker, Guesses, listed_series, require_rounds
from fedpriv.attacks.membership.references import resized
from fedpriv.attacks.membership.regression import module
from fedpriv.attacks.membership.regression.binned import regression_scores
from fedpriv.attacks.membership.regression.solver import solve
from fedpriv.attacks.membership.regression.system import build_system, units_used
from fedpriv.attacks.membership.result import AttackDetails
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.progress import track
from fedpriv.core.view import SeenRound, View
from fedpriv.jobs.federations import Federation, train_federations
from fedpriv.models.model import LocalJob
from fedpriv.privacy.randomness import seeded_generator

_RIDGE_FACTORS, _LEVELLINGS = (0.25, 1.0, 4.0), (0.0, 0.5)
_SHORT_LIST = 0.8
_CLEAR_GAIN = 0.2  # of the width of the AUC's interval, before the usual tuning is left
_NOTHING_LEFT, _MORE_WORK = 0.995, 2.2  # below this AUC in the rehearsal, the work is multiplied
_WORK = {"server": 2.2e12, "region": 5e11}  # floating-point operations, 1e11 a CPU second
_FEWEST_COLUMNS, _MOST_COLUMNS, _COLUMNS_UNDER_NOISE = 640, 2048, 512
# Where a round's rate times its steps passes this, the order of its batches blurs it more than it
# differs from the next. More groups then only slow the solver down.
_LONG_ROUND, _COLUMNS_OF_LONG_ROUNDS = 4.0, 768
_FEWEST_ITERATIONS, _WANTED_ITERATIONS, _MOST_ITERATIONS = 40, 70, 100
_REHEARSED_RECORDS, _SUMMED_REGIONS = 4000, 3


@dataclass(frozen=True)
class _Effort:
    groups: int
    iterations: int


@dataclass(frozen=True)
class _Tuning:
    ridge: float
    # A score is divided by this power of its gradient's size: members who are not on the list
    # disturb the weights of large gradients most.
    levelling: float


_USUAL, _USUAL_FOR_A_SHORT_LIST = _Tuning(1.0, 0.0), _Tuning(0.25, 0.5)


def attack(view: View, attacker: Attacker) -> Guesses:
    require_rounds(view)
    sent = {name for seen in view.rounds for name in seen.weights} - {view.region}
    listed = attacker.candidates.by_region(view.recipe)
    if not (attacked := [name for name in listed if name in sent]):
        raise CannotAttack("No region on the candidate list took part in a round.")
    if view.recipe.architecture.binning:
        return Guesses(regression_scores(view, attacker))
    if view.recipe.architecture.module:
        return module.regression(view, attacker)
    with torch.inference_mode():
        effort = _effort(view, attacker, 1.0)
        tuning, rehearsed_auc = _rehearse(view, attacker, attacked, effort)
        if unfinished := _noiseless(view) and rehearsed_auc < _NOTHING_LEFT:
            effort = _effort(view, attacker, _MORE_WORK)
        (scores,) = _scores(view, attacker, effort, [tuning])
    details = AttackDetails(**vars(tuning), round_groups=effort.groups)
    most_groups = min(
        len(view.rounds), _useful_columns(view) // units_used(view.recipe.architecture)
    )
    if unfinished and (effort.groups < most_groups or effort.iterations < _WANTED_ITERATIONS):
        details = details.replace(
            limited=f"To save time and memory it pooled the rounds into {effort.groups} groups "
            f"and took {effort.iterations} iterations. "
            "Raise membership.effort and memory_mb for more."
        )
    return Guesses(scores, details=details)


def _noiseless(view: View) -> bool:
    return not any(plan.noise_multiplier for plan in view.recipe.regions)


def _useful_columns(view: View) -> int:
    """Return how many columns are worth solving for. Sums and top-k updates get them all."""
    plans = view.recipe.regions
    is_whole = (
        view.observer == "server" and view.recipe.aggregation == "plain" and plans[0].share == 1
    )
    is_long = np.mean([plan.learning_rate * plan.steps for plan in plans]) > _LONG_ROUND
    return _COLUMNS_OF_LONG_ROUNDS if is_whole and is_long else _MOST_COLUMNS


def _rehearse(
    view: View, attacker: Attacker, attacked: list[str], effort: _Effort
) -> tuple[_Tuning, float]:
    """Return the tuning that does best on a shadow run, and its AUC there."""
    usual = _USUAL_FOR_A_SHORT_LIST if attacker.settings.known_share < _SHORT_LIST else _USUAL
    choices = [
        _Tuning(usual.ridge * factor, levelling)
        for factor, levelling in product(_RIDGE_FACTORS, _LEVELLINGS)
    ]
    shadow_view, shadow_attacker, member = _shadow_run(view, attacker, attacked)
    if member.all() or not member.any():
        return usual, 0.5
    scores = _scores(shadow_view, shadow_attacker, effort, choices)
    tried = {one: auc_figures(each, member) for one, each in zip(choices, scores, strict=True)}
    best = max(tried, key=lambda tuning: tried[tuning].auc)
    low, high = tried[usual].auc_interval
    clear = tried[best].auc - tried[usual].auc > _CLEAR_GAIN * (high - low)
    return (best, tried[best].auc) if clear else (usual, tried[usual].auc)


def _scores(view: View, attacker: Attacker, effort: _Effort, choices: Sequence[_Tuning]) -> Doubles:
    """Return (choice, candidate): the estimated membership, less its prior probability."""
    recipe, twins = view.recipe, attacker.candidates.twins
    scores, ridges = np.zeros((len(choices), twins.max() + 1)), sorted({k.ridge for k in choices})
    for series, listed in track(listed_series(view, attacker), "Regression on updates"):
        rows = _distinct(attacker, listed)
        copies = np.bincount(twins)[twins[rows]]
        system = build_system(recipe, attacker, series, rows, copies, effort.groups)
        solution = solve(system, effort.iterations, ridges)
        sizes = solution.sizes / solution.sizes.median()
        for each, tuning in zip(scores, choices, strict=True):
            excess = solution.weights[ridges.index(tuning.ridge)] - system.prior
            each[twins[rows]] = (excess / sizes**tuning.levelling).nan_to_num(0, 0, 0).numpy()
    return scores[:, twins]


def _distinct(attacker: Attacker, rows: Ints) -> Ints:
    """Return one of each set of identical candidates among `rows`, sorted by region."""
    first = rows[np.unique(attacker.candidates.twins[rows], return_index=True)[1]]
    return first[np.argsort(attacker.candidates.region[first], kind="stable")]


def _effort(view: View, attacker: Attacker, factor: float) -> _Effort:
    """Return as many groups of rounds as leave time to solve for them, and fit in memory."""
    architecture, listed = view.recipe.architecture, listed_series(view, attacker)
    sizes = [len(_distinct(attacker, rows)) for _, rows in listed]
    units, effort = units_used(architecture), attacker.settings.effort
    work = _WORK[view.observer] * effort * factor
    # A top-k update needs an inverse for each input, of the coordinates that were sent.
    sparse = any(series[0].is_sparse(view.recipe) for series, _ in listed)
    inverses = max(1, architecture.inputs * view.recipe.regions[0].share ** 2 if sparse else 1)

    def iterations(groups: int) -> float:
        columns, rehearsed = groups * units, [min(max(sizes), _REHEARSED_RECORDS)] * 2
        systems = [size for size in (*sizes, *rehearsed) if size]
        setting_up = sum(2 * size * columns**2 + 15 * inverses * columns**3 for size in systems)
        each = 4 * sum(size + columns for size in systems) * columns * (architecture.inputs + 20)
        return (work - setting_up) / each

    under_noise = _COLUMNS_UNDER_NOISE * max(1, effort) ** 0.5
    most = _useful_columns(view) if _noiseless(view) else under_noise
    most = min(most, attacker.resources.memory_mb * 2**20 / (4 * max(sizes)))
    groups = max(1, min(len(view.rounds), int(most) // units))
    while (groups - 1) * units >= _FEWEST_COLUMNS and iterations(groups) < _WANTED_ITERATIONS:
        groups -= 1
    allowed = min(iterations(groups), _MOST_ITERATIONS * max(1, effort))
    return _Effort(groups, int(max(allowed, _FEWEST_ITERATIONS * min(1, effort))))


@dataclass
class _Rehearsal(Federation):
    """Starts each round from the model that the real one started from."""

    real: dict[int, SeenRound]

    def weights(self, number: int) -> dict[str, float]:
        asked = [name for name in self.members if name in self.real[number].weights]
        return dict.fromkeys(asked, 1 / len(asked))

    def configure(self, number: int) -> dict[str, LocalJob]:
        self.model = self.real[number].sent_to(*self.weights(number))
        return super().configure(number)

    def aggregate(self, number: int, replies: dict[str, Floats]) -> SeenRound:
        finite = {name: np.nan_to_num(each, posinf=0, neginf=0) for name, each in replies.items()}
        return super().aggregate(number, finite)


def _shadow_run(
    view: View, attacker: Attacker, attacked: list[str]
) -> tuple[View, Attacker, Bools]:
    """Return the rounds again, from the global models seen, with known members from the list.

    It has one of the `attacked` regions if their updates were seen, and otherwise a sum of some.
    """
    recipe, candidates = view.recipe, attacker.candidates
    listed, fractions = candidates.by_region(recipe), attacker.member_fraction(recipe)
    in_clear = any(name in seen.updates for seen in view.rounds for name in attacked)
    by_size = sorted(attacked, key=lambda name: abs(len(listed[name]) - _REHEARSED_RECORDS))
    names = by_size[: 1 if in_clear else _SUMMED_REGIONS]
    generator, member = seeded_generator("rehearsal"), np.zeros(len(candidates), bool)
    members, shown, plans = {}, [], list(recipe.regions)
    for name in names:
        rows, index = listed[name][: _REHEARSED_RECORDS // len(names)], recipe.names.index(name)
        members[name] = generator.permutation(rows)[: max(1, round(fractions[index] * len(rows)))]
        member[members[name]] = True
        plans[index] = resized(recipe, index, len(members[name]))
        shown.append(rows[: max(1, round(attacker.settings.known_share * len(rows)))])
    recipe = recipe.replace(regions=tuple(plans))
    real = {seen.number: seen for seen in view.rounds if seen.weights.keys() & set(names)}
    federation = _Rehearsal(recipe, view.rounds[0].before, members, ("rehearsal",), real)
    trained = train_federations(candidates.as_table(), [federation], attacker.resources, real)
    rounds = [seen if in_clear else replace(seen, updates={}) for (seen,) in trained]
    rows = np.concatenate(shown)
    return (
        replace(view, region=None, recipe=recipe, rounds=tuple(rounds)),
        replace(attacker, candidates=candidates.take(rows)),
        member[rows],
    )
