"""The FedAvg step, for the server and for shadow federations alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Floats, Ints
from fedpriv.core.recipe import Recipe
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.view import SeenRound
from fedpriv.models.local import DEFAULT_RESOURCES, local_updates
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SeededStream


def apply_mean(model: Floats, updates: Sequence[Floats], weights: Sequence[float]) -> Floats:
    """Add the weighted mean of the updates, summed in the order given."""
    total = np.zeros(len(model), np.float64)
    for update, weight in zip(updates, weights, strict=True):
        total += weight * update.astype(np.float64)
    return (model + total / sum(weights)).astype(np.float32)


@dataclass(frozen=True)
class Federation:
    initial: Floats
    members: Mapping[str, Ints]  # each region's rows of the shared table
    labels: tuple[int | str, ...]  # seed its batches and noise; no two federations share them


def train_federations(
    recipe: Recipe,
    table: Rows,
    federations: Sequence[Federation],
    resources: Resources = DEFAULT_RESOURCES,
) -> Iterator[list[SeenRound]]:
    """Follow `recipe` on the fused trainer. After each round, yield it for every federation.

    Rates and step counts come from the recipe, however many rows a federation's regions have.
    """
    mechanisms = {plan.name: mechanism_for(plan) for plan in recipe.regions}
    models = [federation.initial for federation in federations]
    for number in range(1, recipe.rounds + 1):
        weights = {plan.name: recipe.weight(plan) for plan in recipe.asked(number)}
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        jobs = [
            LocalJob(
                model,
                federation.members[name],
                mechanisms[name],
                SeededStream(*federation.labels, name, number),
            )
            for federation, model in zip(federations, models, strict=True)
            for name in weights
        ]
        released = iter(local_updates(recipe.architecture, table, jobs, "fused", resources))
        finished = []
        for model in models:
            updates = {name: next(released) for name in weights}
            after = apply_mean(model, list(updates.values()), list(weights.values()))
            finished.append(SeenRound(number, model, after, shares, updates))
        models = [each.after for each in finished]
        yield finished
