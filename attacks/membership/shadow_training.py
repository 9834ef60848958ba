"""Shadow federations: the target's recipe, followed on records whose membership is known."""

from collections.abc import Iterator

import numpy as np

from fedpriv.attacks.membership.interface import Attacker, Examples
from fedpriv.core.arrays import Bools, Doubles, Floats
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.view import SeenRound, View
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.strategies.rounds import Federation, train_federations

# Work is counted in records times parameters; a CPU second does about 2e10.
_SMALLEST_NETWORK = 4000  # parameters below which a record costs no less
_STEP_OVERHEAD = 40  # records that cost as much as a step's bookkeeping and noise


class Shadows:
    """Federations that each train on `shares` of every region's `records`.

    There are as many as fit in `work`, up to `most`. `purpose` seeds them.
    """

    def __init__(
        self,
        purpose: str,
        view: View,
        attacker: Attacker,
        records: Examples,
        shares: Doubles,
        work: float,
        most: int,
    ) -> None:
        self.purpose, self.records, self.resources = purpose, records, attacker.resources
        self.regions = records.by_region(view.recipe)
        self.recipe = _shadow_recipe(view.recipe, records, shares)
        self.count = _affordable(self.recipe, attacker, work, most)
        self.inside = _memberships(records, shares, self.count, purpose)  # (shadow, record)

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


def resized(plan: RegionPlan, rows: int) -> RegionPlan:
    """Return the same passes, batch size and noise, on another number of records."""
    if abs(rows - plan.rows) <= 0.05 * plan.rows:
        return plan
    batch = min(plan.batch_size, rows)
    steps = plan.steps * -(-rows // batch) / -(-plan.rows // plan.batch_size)
    return plan.replace(rows=rows, batch_size=batch, steps=max(1, round(steps)))


def _shadow_recipe(recipe: Recipe, records: Examples, shares: Doubles) -> Recipe:
    """Return `recipe` for the regions that have records, each training on its share of them."""
    counts = np.bincount(records.region, minlength=len(recipe.regions))
    kept = np.flatnonzero(counts).tolist()
    plans = [resized(recipe.regions[i], max(1, round(counts[i] * shares[i]))) for i in kept]
    asked = [tuple(kept.index(i) for i in each if i in kept) for each in recipe.schedule]
    schedule = [each for each in asked if each] or [tuple(range(len(kept)))]
    return recipe.replace(regions=tuple(plans), schedule=tuple(schedule))


def _affordable(recipe: Recipe, attacker: Attacker, work: float, most: int) -> int:
    """Return how many shadows of `recipe` fit in `work`, unless the settings give a number."""
    rounds = range(1, recipe.rounds + 1)
    records = sum(
        plan.steps * (plan.batch_size + _STEP_OVERHEAD)
        for number in rounds
        for plan in recipe.asked(number)
    )
    fitting = attacker.settings.effort * work / records
    fitting /= max(recipe.architecture.size, _SMALLEST_NETWORK)
    return attacker.settings.shadows or min(max(4, int(fitting) // 4 * 4), most)


def _memberships(records: Examples, shares: Doubles, count: int, purpose: str) -> Bools:
    """Put each record in its region's share of the shadows, but never in all or in none."""
    generator = seeded_generator(purpose, "memberships", count)
    wanted = shares[records.region] * count + generator.random(len(records))
    inside = np.clip(wanted.astype(np.int64), 1, count - 1)
    ranks = generator.permuted(np.tile(np.arange(count)[:, None], len(records)), axis=0)
    return np.asarray(ranks < inside)
