"""The job that trains a model by FedAvg. A binned model's first round asks for its counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import Recipe, RegionPlan
from fedpriv.core.settings.training import TrainerName
from fedpriv.jobs.job import Job, Planned, Round
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.privacy.terms import composed
from fedpriv.queries.counts import CountsQuery, counting_terms
from fedpriv.queries.query import Query
from fedpriv.queries.updates import LocalWork, TrainingQuery, UpdateQuery
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import TRAINING_ROUNDS, Manifest

if TYPE_CHECKING:
    from dp_accounting import DpEvent


def first_step(recipe: Recipe) -> int:
    """Return the first round that changes the weights."""
    return 2 if recipe.architecture.binning else 1


def query_in(
    recipe: Recipe, number: int, plan: RegionPlan, trainer: TrainerName = "fused"
) -> UpdateQuery:
    """Return what a region with this plan is asked in a round."""
    if number < first_step(recipe):
        return CountsQuery.before(recipe.architecture, plan)
    plan = plan.replace(counting_noise_ratio=None) if plan.counting_noise_ratio else plan
    return TrainingQuery(architecture=recipe.architecture, plan=plan, trainer=trainer)


def queries_in(recipe: Recipe, number: int, trainer: TrainerName) -> dict[str, UpdateQuery]:
    """Return the query of each region that a round asks, as it is sent."""
    queries = {p.name: query_in(recipe, number, p, trainer) for p in recipe.asked(number)}
    plans = [query.plan for query in queries.values()]
    if recipe.aggregation not in ("secure", "pinned") or plans[0].summed:
        return queries
    work = LocalWork.common_to(plans)
    return {name: query.replace(work=work) for name, query in queries.items()}


def planned_queries(recipe: Recipe, trainer: TrainerName = "fused", first: int = 1) -> Planned:
    """Return what the recipe asks of each region, from round `first` on."""
    like_rounds = Counter(
        (min(number, first_step(recipe)), position)
        for number in range(first, recipe.rounds + 1)
        for position in recipe.schedule[number - 1]
    )
    planned: dict[str, Counter[Query]] = {name: Counter() for name in recipe.names}
    for (number, position), count in like_rounds.items():
        plan = recipe.regions[position]
        planned[plan.name][query_in(recipe, number, plan, trainer)] = count
    return planned


def terms_over(plan: RegionPlan, rounds: int) -> list[tuple[RegionPlan, int]]:
    """Return the terms of a region's first so many rounds, and how many rounds have each."""
    if plan.counting_noise_ratio is None or rounds == 0:
        return [(plan, rounds)]
    return [(counting_terms(plan), 1), (plan.replace(counting_noise_ratio=None), rounds - 1)]


def training_event(plan: RegionPlan, rounds: int) -> "DpEvent":
    """Return all that one region releases in so many rounds."""
    return composed(terms_over(plan, rounds))


def initial_round(manifest: Manifest) -> SavedRound:
    """Return round 0, the same in a deployment as in its simulation."""
    generator = seeded_generator(manifest.settings.seed, "initial model")
    return SavedRound(0, model_for(manifest.training.architecture).initial_weights(generator))


class FedAvg:
    """What a server decides: the model that each region is sent, and its own step."""

    _momentum = 0.0

    def begin(self, recipe: Recipe) -> None:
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

    def after_round(
        self, number: int, model: Floats, aggregate: Doubles | None
    ) -> tuple[Floats, Doubles | None]:
        """Return the next model, and the aggregate if that has to be saved beside it.

        It need not be where the model's change is the aggregate. A void round has no aggregate, and
        the recipe's last models are averaged all the same.
        """
        recipe, after = self._recipe, model
        if aggregate is not None:
            span, update = query_in(recipe, number, recipe.regions[0]).span, np.zeros(len(model))
            update[span] = aggregate[span]  # the rest holds a hidden sum's rounding at most
            step = _added if number < first_step(recipe) else self.step
            after = np.asarray(step(model.copy(), update), np.float32)
        if recipe.server and number > recipe.rounds - recipe.server.averaged:
            self._averaged = self._averaged + after
            if number == recipe.rounds:
                after = (self._averaged / recipe.server.averaged).astype(np.float32)
        aggregate = np.zeros(len(model)) if aggregate is None else aggregate
        # Momentum is rebuilt from the saved aggregates, so it needs them to the last bit.
        is_the_change = not recipe.server and _same(after, _added(model, aggregate))
        return after, None if is_the_change else aggregate


class Training(Job):
    """Asks the rounds of a recipe, and lets `server` take a step after each."""

    folder = TRAINING_ROUNDS

    def __init__(
        self, recipe: Recipe, trainer: TrainerName, server: FedAvg, last: SavedRound
    ) -> None:
        self.recipe, self.trainer, self.server, self.last = recipe, trainer, server, last
        self.start_from: Floats | None = None  # in the next round, in place of the last model
        self._stepped_to = 0  # the last round that the server's momentum and average hold
        self._sent: dict[str, Floats] = {}
        server.begin(recipe)

    def next_round(self) -> Round | None:
        recipe, number = self.recipe, self.last.number + 1
        if number > recipe.rounds:
            return None
        weights, queries = recipe.weights(number), queries_in(recipe, number, self.trainer)
        apart = {}
        if self.last.encrypted is None:
            for name in weights:
                sent = self.server.model_to_send(number, name, self._model.copy())
                apart[name] = np.asarray(sent, np.float32)
        self._sent = apart
        return Round(
            queries,
            self.last.encrypted or self._model,
            apart,
            number,
            weights,
            once=False,  # a region that has lost its answer gives a new one, and both count
            essential=number < first_step(recipe),  # no binned model is right without its counts
            same_regions_follow=number < recipe.rounds and recipe.weights(number + 1) == weights,
        )

    def record(self, finished: SavedRound) -> SavedRound:
        if finished.encrypted is None:
            start, before = self._model, self.last.model
            model, mean = self.server.after_round(finished.number, start, finished.mean)
            finished = replace(
                finished,
                model=model,
                mean=mean if mean is not None or _same(start, before) else finished.mean,
                sent={name: each for name, each in self._sent.items() if not _same(each, before)},
            )
        self.last, self._stepped_to, self.start_from = finished, finished.number, None
        return finished

    def take(self, finished: SavedRound) -> None:
        """Build up the momentum and the average as the saved round did."""
        if self.recipe.server and finished.number > self._stepped_to:
            mean = finished.mean if finished.weights else None
            self.server.after_round(finished.number, self._model, mean)
            self._stepped_to = finished.number
        self.last = finished

    def resume(self, saved: Sequence[SavedRound]) -> None:
        """`saved` starts with round 0, from which the steps are taken again."""
        self.last, self.start_from = saved[0], None
        super().resume(saved[1:])

    def result(self) -> Floats | None:
        """Return the latest global model, unless the server holds it only as ciphertexts."""
        return self.last.model

    def planned(self) -> Planned:
        return planned_queries(self.recipe, self.trainer, self.last.number + 1)

    @property
    def _model(self) -> Floats:
        model = self.last.model if self.start_from is None else self.start_from
        assert model is not None  # or the round is encrypted
        return model


@np.errstate(over="ignore")  # a diverged model is refused when it is next sent
def _added(model: Floats, aggregate: Doubles) -> Floats:
    return (model + aggregate).astype(np.float32)


def _same(model: Floats, other: Floats | None) -> bool:
    return other is not None and np.array_equal(model, other, equal_nan=True)
