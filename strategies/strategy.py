"""The training job as a Flower strategy."""

import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedpriv.core.arrays import Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.progress import notify, track
from fedpriv.jobs.fedavg import FedAvg
from fedpriv.jobs.training import Training, initial_round
from fedpriv.models.registry import model_for
from fedpriv.store import older
from fedpriv.store.run import SavedRun
from fedpriv.strategies import public_plan
from fedpriv.strategies.loop import RoundLoop
from fedpriv.strategies.public_plan import PathLike

if TYPE_CHECKING:
    import pandas as pd


class PrivateFedAvg(FedAvg, Strategy):
    """A Flower strategy that trains under differential privacy, with `client_app` on the nodes.

    Override `step` for the server's own optimiser, and `model_to_send` for what a region is sent.
    Neither can change ε.

    Args:
        schema: The public schema's file.
        regions: Each region's name, and its declared number of rows. Both are public.
        settings: The command line's keys for the model, training, mechanism, aggregation,
            federation, `trainer` and `seed`.
        out: A new folder to save the rounds in. Given alone, it continues the run saved there.

    Example:
        >>> sizes, budget = {"North": 400, "South": 300}, {"mechanism.epsilon": 1}
        >>> strategy = fedpriv.PrivateFedAvg("schema.yaml", sizes, budget)
        >>> strategy.epsilon  # until `strategy.start(grid)` has asked for something
        0.0
        >>> class HalfSteps(fedpriv.PrivateFedAvg):
        ...     def step(self, model, aggregate):
        ...         return super().step(model, aggregate / 2)
        ...
        ...     def model_to_send(self, server_round, region, model):
        ...         return super().model_to_send(server_round, region, model.round(3))
        >>> strategy.predict(pandas.DataFrame({"age": [30, 50]})).shape
        (2, 3)
    """

    def __init__(
        self,
        schema: PathLike | None = None,
        regions: Mapping[str, int] | None = None,
        settings: Mapping[str, Any] | None = None,
        out: PathLike | None = None,
    ) -> None:
        from fedpriv.strategies.own_nodes import OwnNodes  # its accountant loads slowly

        run = None
        if out is not None and (schema, regions, settings) == (None, None, None):
            run = SavedRun.open(Path(out))
            manifest = run.manifest
            if manifest.origin == "simulation" or manifest.scored:
                raise FedprivError(
                    f"{out} was not saved by a Flower app of your own.",
                    "Continue it with `fedpriv resume` or `fedpriv deploy submit`.",
                )
        else:
            manifest = public_plan.own_manifest(schema, regions, settings or {}, out)
            if out is not None:
                with SavedRun.create(Path(out), manifest) as run:
                    run.save_round(initial_round(manifest))
        self._attach(RoundLoop(manifest, OwnNodes(manifest), run))

    @classmethod
    def _on(cls, loop: RoundLoop) -> Self:
        """Return the strategy for a run that one of fedpriv's own commands has created."""
        strategy = cls.__new__(cls)
        strategy._attach(loop)
        return strategy

    def _attach(self, loop: RoundLoop) -> None:
        self._loop, manifest, run = loop, loop.manifest, loop.run
        last = run.round(run.finished_rounds()) if run else initial_round(manifest)
        self._job = Training(manifest.training, manifest.settings.trainer, self, last)
        hooks = (type(self).step, type(self).model_to_send)
        if self._recipe.aggregation == "ckks" and hooks != (FedAvg.step, FedAvg.model_to_send):
            raise FedprivError(
                "A server without the key cannot change the model.", "Use aggregation=secure."
            )

    @property
    def epsilon(self) -> float:
        """The worst region's ε so far, at `mechanism.delta`; infinite without a guarantee.

        It includes what drafting the schema has cost, as the saved run's does.
        """
        from fedpriv.privacy.accounting import guarantee

        loop, delta = self._loop, self._loop.manifest.settings.mechanism.delta
        events = (loop.run.log() if loop.run else loop.log).events(self._recipe.names)
        spent = (guarantee(event, delta).epsilon for event in events.values())
        return max(math.inf if each is None else each for each in spent)

    def predict(self, rows: "pd.DataFrame") -> "pd.DataFrame":
        """Return the latest global model's predictions, as `Run.predict` does.

        Args:
            rows: A table with the features' columns, in any order.
        """
        from fedpriv.models.prediction import Predictor, predict

        if (weights := self._job.result()) is None:
            raise FedprivError("The server holds only ciphertexts.", "Use a key holder's copy.")
        predictor = Predictor(model_for(self._recipe.architecture), weights)
        return predict(self._loop.manifest.table_schema, predictor, rows)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run the rounds that are still missing, and return Flower's result.

        Unlike Flower's own, it stops at a round without a quorum, and a second call goes on there.

        Args:
            grid: The ServerApp's.
            initial_arrays: The first round's model, named as in `model.safetensors`. It must not
                come from the private rows. By default it is drawn from `seed`.
            num_rounds: The last round to run. By default, and at most, `train.rounds`.
            timeout: Replaces `federation.timeout`.
            train_config: Is not sent: the settings decide the training.
            evaluate_config: For a subclass's `configure_evaluate`.
            evaluate_fn: Scores the model on the server, at the start and after each round.
        """
        last_round = self._recipe.rounds if num_rounds is None else num_rounds
        self._require_planned(last_round)
        loop = self._loop
        loop.timeout = loop.timeout if timeout is None else timeout
        with loop.resumed(self._job):
            done, result = self._job.last.number, Result(self._arrays())
            if loop.run and done < self._recipe.rounds:
                older.require_counts(loop.run)
            if initial_arrays and done == 0:
                result.arrays = initial_arrays

            def evaluate(number: int) -> None:
                if evaluate_fn and (metrics := evaluate_fn(number, result.arrays)) is not None:
                    result.evaluate_metrics_serverapp[number] = metrics

            evaluate(done)
            for number in track(range(done + 1, last_round + 1), "Training"):
                config = train_config or ConfigRecord()
                messages = self.configure_train(number, result.arrays, config, grid)
                arrays, metrics = self.aggregate_train(number, loop.exchange(messages))
                result.arrays = result.arrays if arrays is None else arrays
                if metrics is not None:
                    result.train_metrics_clientapp[number] = metrics
                config = evaluate_config or ConfigRecord()
                if asked := list(self.configure_evaluate(number, result.arrays, config, grid)):
                    replies = grid.send_and_receive(asked, timeout=loop.timeout)
                    if (metrics := self.aggregate_evaluate(number, replies)) is not None:
                        result.evaluate_metrics_clientapp[number] = metrics
                evaluate(number)
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return a message for each region of the round. From here on it counts towards ε."""
        self._require_planned(server_round)
        if server_round != self._job.last.number + 1:
            raise FedprivError(
                f"Round {server_round} cannot follow round {self._job.last.number}.",
                "Call the strategy's own `start`, which goes on where it stopped.",
            )
        self._job.start_from = self._flat(arrays)
        asked = self._job.next_round()
        assert asked is not None  # the round is planned
        with self._loop.stopping():
            return self._loop.begin(self._job, asked, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take the step and record the round. Return the model, and how many regions took part."""
        with self._loop.stopping():
            finished = self._loop.finish(self._job, replies)
        return self._arrays(), MetricRecord({"num-regions": len(finished.weights)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return no message: a region's loss or accuracy would be a release outside ε."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Return nothing, as no region is asked to evaluate."""
        return None

    def summary(self) -> None:
        """Say on standard error what will be trained."""
        recipe, mechanism = self._recipe, self._loop.manifest.settings.mechanism.name
        notify(
            f"{len(recipe.regions)} regions, {recipe.rounds} rounds, "
            f"mechanism={mechanism}, aggregation={recipe.aggregation}."
        )

    def _arrays(self) -> ArrayRecord:
        if (weights := self._job.result()) is None:
            return ArrayRecord()
        state = model_for(self._recipe.architecture).state_dict(weights)
        return ArrayRecord({name: Array(values) for name, values in state.items()})

    def _flat(self, arrays: ArrayRecord) -> Floats | None:
        if (weights := self._job.result()) is None or not arrays:
            return None
        model = model_for(self._recipe.architecture)
        shapes = {name: each.shape for name, each in model.state_dict(weights).items()}
        if {name: tuple(array.shape) for name, array in arrays.items()} != shapes:
            raise FedprivError("The arrays are not those of this model.", f"Give {shapes}.")
        state = {name: array.numpy().astype(np.float32) for name, array in arrays.items()}
        return model.from_state_dict(state)

    def _require_planned(self, number: int) -> None:
        if number > self._recipe.rounds:
            raise FedprivError(
                f"The noise was planned for {self._recipe.rounds} rounds, not for {number}.",
                f'Give the strategy the setting "train.rounds": {number}.',
            )
