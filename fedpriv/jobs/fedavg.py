"""FedAvg by a recipe: what its rounds cost, and the server's step.

Attacks use this too, so it reads no stored file.
"""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.recipe import Recipe, RegionPlan, ServerStep
from fedpriv.core.settings.training import TrainerName
from fedpriv.jobs.damping import Damping
from fedpriv.privacy.terms import composed
from fedpriv.queries.by_recipe import first_step, query_in
from fedpriv.queries.counts import counting_terms
from fedpriv.queries.query import Query

if TYPE_CHECKING:
    from dp_accounting import DpEvent


def planned_queries(
    recipe: Recipe, trainer: TrainerName = "fused", first: int = 1
) -> dict[str, Counter[Query]]:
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


class FedAvg:
    """What a server decides: the model that each region is sent, and its own step."""

    _momentum, _warm_up, _steps = 0.0, 1, 0
    _damping: Damping | None = None

    def begin(self, recipe: Recipe) -> None:
        server = recipe.server or ServerStep(momentum=0, averaged=1)
        self._momentum, self._warm_up, self._steps = server.momentum, server.warm_up, 0
        self._damping = Damping(server.damping) if server.damping else None
        self._recipe, self._velocity, self._averaged = recipe, np.zeros(1), np.zeros(1)

    def model_to_send(self, server_round: int, region: str, model: Floats) -> Floats:
        """Return the flat model that `region` is sent. Override it to treat regions apart.

        Args:
            server_round: The round's number, from 1.
            region: The region's name.
            model: The global model's weights, as one vector.
        """
        return model

    def step(self, model: Floats, aggregate: Doubles) -> Floats:
        """Return the next global model from the mean update, by the recipe's `ServerStep`.

        Args:
            model: The global model's weights, as one vector.
            aggregate: The regions' mean update, with its noise.
        """
        if self._damping:
            self._damping.observe(aggregate)
        self._steps += 1
        aggregate = aggregate * min(self._steps / self._warm_up, 1)
        if self._momentum:
            self._velocity = self._momentum * self._velocity + aggregate
            aggregate = aggregate + self._momentum * self._velocity
        return _added(model, self._damping.damped(aggregate) if self._damping else aggregate)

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
        is_the_change = not recipe.server and same_model(after, _added(model, aggregate))
        return after, None if is_the_change else aggregate


@np.errstate(over="ignore")  # a diverged model is refused when it is next sent
def _added(model: Floats, aggregate: Doubles) -> Floats:
    return (model + aggregate).astype(np.float32)


def same_model(model: Floats, other: Floats | None) -> bool:
    return other is not None and np.array_equal(model, other, equal_nan=True)
