"""The server's step and the round loop, for runs, shadows, replays and rehearsals alike.

Nothing here knows Flower or a folder.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from fedpriv.core.arrays import Doubles, Floats, Ints
from fedpriv.core.recipe import Recipe
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import Resources
from fedpriv.core.view import SeenRound
from fedpriv.models.local import DEFAULT_RESOURCES, local_updates
from fedpriv.models.model import LocalJob
from fedpriv.privacy.mechanisms import mechanism_for
from fedpriv.privacy.randomness import SeededStream

Sent = TypeVar("Sent", covariant=True)
Received = TypeVar("Received", contravariant=True)
Finished = TypeVar("Finished", covariant=True)


class Server(Protocol[Sent, Received, Finished]):
    def configure(self, number: int) -> Sent:
        """Return what the regions are sent in a round."""

    def aggregate(self, number: int, replies: Received) -> Finished:
        """Add up the replies, take the step, and return the round."""


def run_rounds(
    servers: Sequence[Server[Sent, Received, Finished]],
    numbers: Iterable[int],
    exchange: Callable[[list[Sent]], list[Received]],
) -> Iterator[list[Finished]]:
    """Yield each round of each server. One `exchange` serves them all, so it can batch."""
    for number in numbers:
        replies = exchange([server.configure(number) for server in servers])
        yield [each.aggregate(number, own) for each, own in zip(servers, replies, strict=True)]


class FedAvg:
    """What a server decides: the model that each region is sent, and its own step."""

    _momentum = 0.0

    def _begin(self, recipe: Recipe) -> None:
        self._momentum = recipe.server.momentum if recipe.server else 0.0
        self._recipe, self._velocity, self._averaged = recipe, np.zeros(1), np.zeros(1)

    def model_to_send(self, server_round: int, region: str, model: Floats) -> Floats:
        """Return the flat model that `region` is sent. Override it to treat regions apart."""
        return model

    def step(self, model: Floats, aggregate: Doubles) -> Floats:
        """Return the next global model from the mean update, with the recipe's momentum."""
        if self._momentum:
            self._velocity = self._momentum * self._velocity + aggregate
            aggregate = aggregate + self._momentum * self._velocity
        return _added(model, aggregate)

    def _stepped(
        self, number: int, model: Floats, aggregate: Doubles | None
    ) -> tuple[Floats, Doubles | None]:
        """Return the next model, and the aggregate too unless the model's change tells it.

        A void round has no aggregate. The recipe's last models are averaged all the same.
        """
        recipe, after = self._recipe, model
        if aggregate is not None:
            span, moves = recipe.architecture.span(recipe.is_counting(number)), np.zeros(len(model))
            moves[span] = aggregate[span]  # the rest holds a hidden sum's rounding at most
            step = _added if recipe.is_counting(number) else self.step
            after = np.asarray(step(model.copy(), moves), np.float32)
        if recipe.server and number > recipe.rounds - recipe.server.averaged:
            self._averaged = self._averaged + after
            if number == recipe.rounds:
                after = (self._averaged / recipe.server.averaged).astype(np.float32)
        aggregate = np.zeros(len(model)) if aggregate is None else aggregate
        told = np.array_equal(after, _added(model, aggregate), equal_nan=True)
        # Momentum is rebuilt from the saved aggregates, so it needs them to the last bit.
        return after, None if told and not recipe.server else aggregate


@np.errstate(over="ignore")  # a diverged model is refused when it is next sent
def _added(model: Floats, aggregate: Doubles) -> Floats:
    return (model + aggregate).astype(np.float32)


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
        self._begin(self.recipe)

    def weights(self, number: int) -> Mapping[str, float]:
        return self.recipe.weights(number)

    def job(self, number: int, name: str, model: Floats) -> LocalJob:
        stream = SeededStream(*self.labels, name, number)
        mechanism = mechanism_for(self.recipe.plan(name).in_round(number))
        return LocalJob(model, self.members[name], mechanism, stream)

    def configure(self, number: int) -> dict[str, LocalJob]:
        sent = {name: self.model_to_send(number, name, self.model) for name in self.weights(number)}
        self._sent = {name: model for name, model in sent.items() if model is not self.model}
        return {name: self.job(number, name, model) for name, model in sent.items()}

    def aggregate(self, number: int, replies: dict[str, Floats]) -> SeenRound:
        before, weights = self.model, self.weights(number)
        total = weighted_mean(replies.values(), list(weights.values()))
        self.model, mean = self._stepped(number, before, total)
        shares = normalised(weights)
        return SeenRound(number, before, self.model, shares, replies, {}, self._sent, mean)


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

    def exchange(asked: list[dict[str, LocalJob]]) -> list[dict[str, Floats]]:
        # Region by region, so that its rows stay in the cache. A shared job runs once.
        named = sorted((pair for each in asked for pair in each.items()), key=lambda pair: pair[0])
        jobs = {id(job): job for _, job in named}
        updates = local_updates(recipe.architecture, table, list(jobs.values()), "fused", resources)
        done = dict(zip(jobs, updates, strict=True))
        return [{name: done[id(job)] for name, job in each.items()} for each in asked]

    rounds = range(1, recipe.rounds + 1) if numbers is None else numbers
    return run_rounds(federations, rounds, exchange)
