"""Shadow federations: the target's recipe, followed on records whose membership is known."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedpriv.attacks.membership.interface import Attacker, Examples
from fedpriv.core.arrays import Bools, Doubles, Floats, Ints
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.settings.run import Resources
from fedpriv.core.view import SeenRound
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.strategies.rounds import Federation, train_federations

# Work is counted in records times parameters; a CPU second does about 2e10.
_SMALLEST_NETWORK = 4000  # parameters below which a record costs no less
_STEP_OVERHEAD = 40  # records that cost as much as a step's bookkeeping and noise


def resized(plan: RegionPlan, rows: int) -> RegionPlan:
    """The same passes, batch size and noise, on another number of records."""
    if abs(rows - plan.rows) <= 0.05 * plan.rows:
        return plan
    batch = min(plan.batch_size, rows)
    steps = plan.steps * -(-rows // batch) / -(-plan.rows // plan.batch_size)
    return plan.replace(rows=rows, batch_size=batch, steps=max(1, round(steps)))


def shadow_recipe(recipe: Recipe, records: Examples, shares: Doubles) -> Recipe:
    """`recipe` for the regions that have records, each training on its share of them."""
    counts = np.bincount(records.region, minlength=len(recipe.regions))
    kept = np.flatnonzero(counts).tolist()
    plans = [resized(recipe.regions[i], max(1, round(counts[i] * shares[i]))) for i in kept]
    asked = [tuple(kept.index(i) for i in each if i in kept) for each in recipe.schedule]
    schedule = [each for each in asked if each] or [tuple(range(len(kept)))]
    return recipe.replace(regions=tuple(plans), schedule=tuple(schedule))


def affordable(recipe: Recipe, attacker: Attacker, work: float, most: int) -> int:
    """How many shadows of `recipe` fit in `work`, unless the settings give a number."""
    rounds = range(1, recipe.rounds + 1)
    records = sum(
        plan.steps * (plan.batch_size + _STEP_OVERHEAD)
        for number in rounds
        for plan in recipe.asked(number)
    )
    fitting = attacker.settings.effort * work / records
    fitting /= max(recipe.architecture.size, _SMALLEST_NETWORK)
    return attacker.settings.shadows or min(max(4, int(fitting) // 4 * 4), most)


def memberships(records: Examples, shares: Doubles, count: int, purpose: str) -> Bools:
    """(shadow, record). Each record is inside its region's share of the shadows, and of any
    four or more it is inside one and outside one."""
    generator = seeded_generator(purpose, "memberships", count)
    wanted = shares[records.region] * count + generator.random(len(records))
    inside = np.clip(wanted.astype(np.int64), 1, count - 1)
    ranks = generator.permuted(np.tile(np.arange(count)[:, None], len(records)), axis=0)
    return np.asarray(ranks < inside)


def train_shadows(
    recipe: Recipe,
    records: Examples,
    positions: dict[str, Ints],
    inside: Bools,
    labels: Sequence[tuple[int | str, ...]],
    resources: Resources,
    initial: Floats | None = None,
) -> Iterator[list[SeenRound]]:
    """One federation for each row of `inside`. Without `initial`, each draws its own."""
    federations = [
        Federation(
            recipe,
            model_for(recipe.architecture).initial_weights(seeded_generator(*label, "initial"))
            if initial is None
            else initial,
            {name: rows[chosen[rows]] for name, rows in positions.items()},
            label,
        )
        for chosen, label in zip(inside, labels, strict=True)
    ]
    return train_federations(records.as_table(), federations, resources)
