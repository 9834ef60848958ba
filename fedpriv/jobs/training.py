"""The job that trains a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedpriv.core.arrays import Floats
from fedpriv.core.recipe import Recipe
from fedpriv.core.settings.training import TrainerName
from fedpriv.jobs.fedavg import FedAvg, planned_queries, same_model
from fedpriv.jobs.job import Job, Planned, Round
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.queries.by_recipe import first_step, queries_in
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import TRAINING_ROUNDS, Manifest


def initial_round(manifest: Manifest) -> SavedRound:
    """Return round 0, the same in a deployment as in its simulation."""
    generator = seeded_generator(manifest.settings.seed, "initial model")
    return SavedRound(0, model_for(manifest.training.architecture).initial_weights(generator))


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
                mean=mean if mean is not None or same_model(start, before) else finished.mean,
                sent={
                    name: each for name, each in self._sent.items() if not same_model(each, before)
                },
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
