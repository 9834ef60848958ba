"""A malicious server's access to replays of a simulated run.

The regions answer as a node does: with its own query, on the run's records and plans.
"""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.active.interface import Access
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import Architecture, Recipe
from fedpriv.core.rows import RegionRows
from fedpriv.core.settings.run import Resources
from fedpriv.datasets.schema import Schema
from fedpriv.privacy.policy import LARGEST_WEIGHT
from fedpriv.privacy.randomness import SeededStream
from fedpriv.queries.updates import TrainingQuery
from fedpriv.store import truth
from fedpriv.store.run import SavedRun


def simulated_regions(run: SavedRun) -> list[RegionRows]:
    if run.manifest.origin != "simulation":
        raise CannotAttack("A malicious server is tried on simulations only, never on real nodes.")
    return truth.load_regions(run)


def access_to(
    recipe: Recipe, schema: Schema, regions: Sequence[RegionRows], resources: Resources, *seed: int
) -> Access:
    """Return a server's access to replays. Every answer draws fresh batches and noise."""
    rows, answers = {region.name: region.train for region in regions}, count()

    def answer(region: str, architecture: Architecture, model: Floats, pooled: float) -> Doubles:
        total = np.zeros(len(model))
        for name in access.summed_with(region):
            plan = recipe.plan(name)
            if pooled > 1:
                plan = plan.replace(noise_multiplier=plan.noise_multiplier / math.sqrt(pooled))
            query = TrainingQuery(architecture=architecture, plan=plan)
            stream = SeededStream(*seed, "malicious server", next(answers))
            found = query.answer(model, rows[name], stream, resources)
            if query.is_share:
                found = query.mean_of_shares(found, recipe.plan(region).rows)
            total += found
        return total

    def ask(region: str, architecture: Architecture, model: Floats, rounds: float) -> Doubles:
        if not (np.abs(model) <= LARGEST_WEIGHT).all():
            raise CannotAttack("The trap needs larger weights than a node accepts.")
        # The mean of so many Gaussian draws is one draw with less noise.
        pooled = rounds if access.is_one_sum(region) else 1
        times = round(rounds / pooled)
        mean = np.mean([answer(region, architecture, model, pooled) for _ in range(times)], axis=0)
        if not np.isfinite(mean).all():
            raise CannotAttack("Training diverged on the trap's weights.")
        return np.asarray(mean)

    weighted = any(each.weight is not None for each in rows.values())
    access = Access(recipe, schema, ask, weighted or recipe.regions[0].class_weights is not None)
    return access


def what_it_sees(recipe: Recipe) -> str:
    if recipe.regions[0].summed:
        return "the sum of the updates, less the colluders' own"
    if recipe.aggregation == "plain":
        return "each region's update"
    return "one region's update, as if it had singled that out of the sum"
