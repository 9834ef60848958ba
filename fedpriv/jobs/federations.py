"""Many trainings side by side in this process, for shadows, baselines, replays and rehearsals.

They ask a run's own queries and take its steps, but send no message and keep no log.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Recipe
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.view import SeenRound
from fedpriv.jobs.fedavg import FedAvg
from fedpriv.models.local import DEFAULT_RESOURCES
from fedpriv.models.model import LocalJob
from fedpriv.privacy.randomness import SeededStream
from fedpriv.queries.by_recipe import query_in
from fedpriv.queries.updates import UpdateQuery


def weighted_mean(values: Iterable[Floats], weights: Sequence[float]) -> Doubles:
    """Return the mean, summed in double precision in the order given."""
    terms = (weight * each.astype(np.float64) for each, weight in zip(values, weights, strict=True))
    return sum(terms, np.zeros(1)) / sum(weights)


def normalised(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


@dataclass
class Federation(FedAvg):
    """A server whose regions are jobs on one table, in this process.

    Rates and step counts come from the recipe, however many rows its regions have.
    """

    recipe: Recipe
    model: Floats  # the global model so far
    members: Mapping[str, Ints]  # each region's rows of the table
    labels: tuple[int | str, ...]  # seed its batches and noise; no two federations share them

    def __post_init__(self) -> None:
        self.begin(self.recipe)

    def weights(self, number: int) -> Mapping[str, float]:
        return self.recipe.weights(number)

    def query(self, number: int, name: str) -> UpdateQuery:
        return query_in(self.recipe, number, self.recipe.plan(name))

    def job(self, number: int, name: str, model: Floats) -> LocalJob:
        stream = SeededStream(*self.labels, name, number)
        return LocalJob(model, self.members[name], self.query(number, name).mechanism, stream)

    def configure(self, number: int) -> dict[str, LocalJob]:
        sent = {name: self.model_to_send(number, name, self.model) for name in self.weights(number)}
        self._sent = {name: model for name, model in sent.items() if model is not self.model}
        return {name: self.job(number, name, model) for name, model in sent.items()}

    def aggregate(self, number: int, replies: dict[str, Floats]) -> SeenRound:
        before, weights = self.model, self.weights(number)
        total = weighted_mean(replies.values(), list(weights.values()))
        self.model, mean = self.after_round(number, before, total)
        queries = {name: self.query(number, name) for name in weights}
        seen = number, before, self.model, normalised(weights), replies
        return SeenRound(*seen, sent=self._sent, mean=mean, queries=queries)


def one_table(regions: Mapping[str, Rows]) -> tuple[Rows, dict[str, Ints]]:
    """Return the regions' rows in one table, and each region's positions in it."""
    ends = np.cumsum([len(rows) for rows in regions.values()])
    members = np.split(np.arange(ends[-1]), ends[:-1])
    return Rows.concat(list(regions.values())), dict(zip(regions, members, strict=True))


def train_federations(
    table: Rows,
    federations: Sequence[Federation],
    resources: Resources = DEFAULT_RESOURCES,
    numbers: Iterable[int] | None = None,
) -> Iterator[list[SeenRound]]:
    """Train side by side on the fused trainer: all the recipe's rounds, or those in `numbers`."""
    recipe = federations[0].recipe
    for number in range(1, recipe.rounds + 1) if numbers is None else numbers:
        asked = [each.configure(number) for each in federations]
        # Region by region, so that its rows stay in the cache. A shared job runs once.
        named = sorted((pair for each in asked for pair in each.items()), key=lambda pair: pair[0])
        jobs = {id(job): job for _, job in named}
        query = query_in(recipe, number, recipe.regions[0])
        done = dict(zip(jobs, query.updates(table, list(jobs.values()), resources), strict=True))
        yield [
            federation.aggregate(number, {name: done[id(job)] for name, job in own.items()})
            for federation, own in zip(federations, asked, strict=True)
        ]
