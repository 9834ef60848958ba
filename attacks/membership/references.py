"""Shadow federations: the target's recipe, followed on records whose membership is known."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedpriv.attacks.membership.interface import Attacker, Examples, final_model, require_rounds
from fedpriv.attacks.membership.result import AttackDetails
from fedpriv.attacks.membership.score import auc_figures
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.files import Tensors, digest
from fedpriv.core.progress import track
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.view import SeenRound, View
from fedpriv.jobs.federations import Federation, train_federations
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator

# Work is counted in records times parameters; a CPU second does about 2e10.
_WORK, _MOST_SHADOWS = 2.4e11, 32
_SMALLEST_NETWORK = 4000  # parameters below which a record costs no less
_SLOWER_FOR_A_MODULE = 50  # its per-example gradients are formed in full
_STEP_OVERHEAD = 40  # records that cost as much as a step's bookkeeping and noise
_REHEARSALS = 3
_SMALL_CELL = 30  # records, below which a class's shift is mostly its own records' doing
_STACKED = 8  # shadows trained, and then cached, together

# Scores one signal: from the target's, the shadows' and who was inside each shadow.
Statistic = Callable[[Doubles, Doubles, Bools], Doubles]


class Shadows:
    """Federations that each train on `fractions` of every region's `records`.

    There are as many as fit in `work`, up to `most`. `purpose` seeds them.
    """

    def __init__(
        self,
        purpose: str,
        view: View,
        attacker: Attacker,
        records: Examples,
        fractions: Doubles,
        work: float,
        most: int,
    ) -> None:
        self.purpose, self.records, self.resources = purpose, records, attacker.resources
        self.regions = records.by_region(view.recipe)
        self.recipe = _shadow_recipe(view.recipe, records, fractions)
        self.count = _affordable(self.recipe, attacker, work, most)
        self.inside = _memberships(records, fractions, self.count, purpose)  # (shadow, record)

    def train(self, which: slice, initial: Floats | None = None) -> Iterator[list[SeenRound]]:
        """Yield each round of these shadows. Without `initial` weights, each draws its own."""
        model, federations = model_for(self.recipe.architecture), []
        for number in range(self.count)[which]:
            label, chosen = (self.purpose, number), self.inside[number]
            generator = seeded_generator(*label, "initial")
            start = model.initial_weights(generator) if initial is None else initial
            members = {name: rows[chosen[rows]] for name, rows in self.regions.items()}
            federations.append(Federation(self.recipe, start, members, label))
        return train_federations(self.records.as_table(), federations, self.resources)


def resized(recipe: Recipe, position: int, rows: int) -> RegionPlan:
    """Return a region's plan with the same passes, batch size and noise, on so many records."""
    plan = recipe.regions[position]
    if abs(rows - plan.rows) <= 0.05 * plan.rows:
        return plan
    if (plan.summed or recipe.architecture.binning) and plan.batch_size == plan.rows:
        return plan.replace(rows=rows, batch_size=rows)
    batch = min(plan.batch_size, rows)
    steps = plan.steps * -(-rows // batch) / -(-plan.rows // plan.batch_size)
    return plan.replace(rows=rows, batch_size=batch, steps=max(1, round(steps)))


def _shadow_recipe(recipe: Recipe, records: Examples, fractions: Doubles) -> Recipe:
    """Return `recipe` for the regions that have records, each training on its fraction of them."""
    counts = np.bincount(records.region, minlength=len(recipe.regions))
    kept = np.flatnonzero(counts).tolist()
    plans = [resized(recipe, i, max(1, round(counts[i] * fractions[i]))) for i in kept]
    asked = [tuple(kept.index(i) for i in each if i in kept) for each in recipe.schedule]
    schedule = [each for each in asked if each] or [tuple(range(len(kept)))]
    return recipe.replace(regions=tuple(plans), schedule=tuple(schedule))


def _affordable(recipe: Recipe, attacker: Attacker, work: float, most: int) -> int:
    """Return how many shadows of `recipe` fit in `work`, unless the settings give a number."""
    plans = [recipe.regions[position] for asked in recipe.schedule for position in asked]
    records = sum(plan.steps * (plan.batch_size + _STEP_OVERHEAD) for plan in plans)
    fitting = attacker.settings.effort * work / records
    fitting /= max(recipe.architecture.size, _SMALLEST_NETWORK)
    fitting /= _SLOWER_FOR_A_MODULE if recipe.architecture.module else 1
    return attacker.settings.shadows or min(max(4, int(fitting) // 4 * 4), most)


def _memberships(records: Examples, fractions: Doubles, count: int, purpose: str) -> Bools:
    """Put each record in its region's fraction of the shadows, but never in all or in none."""
    generator = seeded_generator(purpose, "memberships", count)
    wanted = fractions[records.region] * count + generator.random(len(records))
    inside = np.clip(wanted.astype(np.int64), 1, count - 1)
    ranks = generator.permuted(np.tile(np.arange(count)[:, None], len(records)), axis=0)
    return np.asarray(ranks < inside)


@dataclass(frozen=True)
class References:
    """What lira and rmia compare: signals in the target, and in shadows of the candidate list.

    They are (signal, candidate) for the target, and (shadow, signal, candidate) for the shadows.
    The first signal is the final model's log-odds. An observer of rounds has two more: their
    mean over all global models, and their mean gain under the updates that hold the candidate.
    """

    target: Doubles
    shadows: Doubles
    inside: Bools  # (shadow, candidate)
    details: AttackDetails

    def combined(self, statistic: Statistic) -> Doubles:
        """Apply `statistic` to each signal, and sum with the weights that do best on shadows."""
        weights = np.ones(1)
        if len(self.target) > 1:
            weights = _discriminant(*self._on_shadows(statistic))
        return weights @ _each_signal(statistic, self.target, self.shadows, self.inside)

    def auc_on_shadows(self, statistic: Statistic) -> float:
        values, member = self._on_shadows(statistic)
        return float(auc_figures(_discriminant(values, member) @ values, member).auc)

    def _on_shadows(self, statistic: Statistic) -> tuple[Doubles, Bools]:
        """Attack some shadows in turn, using the rest. Each candidate also loses one shadow of the
        opposite membership, or else the number left inside would give the answer away."""
        values = []
        for number in range(_REHEARSALS):
            partner = (self.inside != self.inside[number]).argmax(axis=0)
            position = np.arange(len(self.inside))[:, None]
            dropped = (position == number) | (position == partner)
            kept = np.argsort(dropped, axis=0, kind="stable")[:-2]
            shadows = np.take_along_axis(self.shadows, kept[:, None], axis=0)
            inside = np.take_along_axis(self.inside, kept, axis=0)
            values.append(_each_signal(statistic, self.shadows[number], shadows, inside))
        return np.concatenate(values, axis=1), self.inside[:_REHEARSALS].ravel()


def _each_signal(statistic: Statistic, target: Doubles, shadows: Doubles, inside: Bools) -> Doubles:
    return np.array([statistic(own, shadows[:, i], inside) for i, own in enumerate(target)])


def _discriminant(values: Doubles, member: Bools) -> Doubles:
    """Return the weights of Fisher's linear discriminant."""
    if member.all() or not member.any():
        return np.ones(len(values))
    gap = values[:, member].mean(axis=1) - values[:, ~member].mean(axis=1)
    return np.asarray(np.linalg.pinv(np.atleast_2d(np.cov(values))) @ gap)


def references(view: View, attacker: Attacker) -> References:
    candidates, fractions = attacker.candidates, attacker.member_fraction(view.recipe)
    final = final_model(view)
    if view.observer != "model":
        require_rounds(view)
    shadows = Shadows("reference", view, attacker, candidates, fractions, _WORK, _MOST_SHADOWS)
    count, key = shadows.count, _fingerprint(view, shadows)
    initial = view.rounds[0].before if view.rounds else None

    def train(first: int) -> Tensors:
        stack = shadows.train(slice(first, first + _STACKED), initial)
        return {"signals": _signals(view, candidates, stack)}

    parts = [
        attacker.remember(f"{key}-{first}", partial(train, first))["signals"]
        for first in track(range(0, count, _STACKED), "Shadow federations")
    ]
    rounds = ([seen] for seen in view.rounds)
    target = _signals(view, candidates, rounds, [final])[0]
    details = AttackDetails(shadows=count, online=attacker.settings.online)
    if attacker.settings.shadows is None and count < _MOST_SHADOWS:
        details = details.replace(
            limited=f"To save time it trained {count} shadows. Raise membership.shadows for more."
        )
    signals = np.concatenate([target[None], *parts]).astype(np.float64)
    classes = model_for(view.recipe.architecture).task.bins(candidates.y)
    signals = _levelled(signals, candidates, classes)
    return References(signals[0], signals[1:], shadows.inside, details)


def _levelled(signals: Doubles, candidates: Examples, classes: Ints) -> Doubles:
    """Remove offsets that no single record causes: a federation may be more confident than others
    overall, or on a whole class in a region."""
    kinds = candidates.region * (classes.max() + 1) + classes
    cell = np.unique(kinds, return_inverse=True)[1]
    sizes, typical = np.bincount(cell) + _SMALL_CELL, signals[1:].mean(axis=0)
    for federation in signals:
        for own, usual in zip(federation, typical, strict=True):
            centred = usual - usual.mean()
            own -= centred * ((own - usual) @ centred / (centred @ centred + 1e-30))
            own -= (np.bincount(cell, own - usual) / sizes)[cell]
    return signals


def _signals(
    view: View,
    candidates: Examples,
    rounds: Iterable[list[SeenRound]],
    finals: Sequence[Floats] = (),
) -> Floats:
    """Return (federation, signal, candidate), from only what the observer would see of a round."""
    odds = model_for(view.recipe.architecture).confidence
    positions = candidates.by_region(view.recipe)
    regions = {name: candidates.take(rows) for name, rows in positions.items()}
    in_clear = {name for seen in view.rounds for name in seen.updates}
    levels = gains = np.zeros(())
    for stack in rounds:
        finals = [seen.after for seen in stack]
        if not view.rounds:
            continue
        before = np.array([odds(seen.before, candidates.x, candidates.y) for seen in stack])
        reached = before.copy()
        for seen, row in zip(stack, reached, strict=True):
            for name in seen.weights.keys() & regions.keys():
                seen_alone = name in in_clear and name in seen.updates
                change = seen.updates[name] if seen_alone else seen.aggregate
                model = (seen.sent_to(name) + change).astype(np.float32)
                row[positions[name]] = odds(model, regions[name].x, regions[name].y)
        levels, gains = levels + before, gains + reached - before
    signals = [np.array([odds(model, candidates.x, candidates.y) for model in finals])]
    if view.rounds:
        signals += [levels / len(view.rounds), gains / len(view.rounds)]
    return np.stack(signals, axis=1).astype(np.float32)


def _fingerprint(view: View, shadows: Shadows) -> str:
    """Return a digest of all that decides the shadows' signals, apart from the code."""
    records = shadows.records
    arrays: list[Floats | Ints | Bools] = [records.x, records.y, records.region, shadows.inside]
    arrays += [seen.before for seen in view.rounds[:1]]
    contents = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
    in_clear = sorted({name for seen in view.rounds for name in seen.updates})
    return digest([contents, shadows.recipe.to_dict(), len(view.rounds), in_clear])
