"""FedAvg with a quorum, checked replies, a fixed order of summing, and every release accounted."""

import contextlib
import math
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedpriv.core.arrays import Floats
from fedpriv.core.ckks import EncryptedModel
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.core.progress import notify, track
from fedpriv.models.queries import round_queries
from fedpriv.models.registry import model_for
from fedpriv.privacy.queries import compose, event_of
from fedpriv.privacy.sizes import released_sizes
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import SavedRun
from fedpriv.strategies import public_plan, quorum
from fedpriv.strategies.aggregation.base import Aggregate, RoundTask
from fedpriv.strategies.aggregation.kinds import AGGREGATORS
from fedpriv.strategies.messages import HELLO, requests_for
from fedpriv.strategies.public_plan import PathLike
from fedpriv.strategies.rounds import FedAvg, run_rounds
from fedpriv.strategies.transport import Nodes, Transport, find_regions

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
    """

    _takes_any_run = False  # fedpriv's own engines do, as they check it and know its nodes

    def __init__(
        self,
        schema: PathLike | None = None,
        regions: Mapping[str, int] | None = None,
        settings: Mapping[str, Any] | None = None,
        out: PathLike | None = None,
    ) -> None:
        self._run: SavedRun | None = None
        if out is not None and (schema, regions, settings) == (None, None, None):
            self._run = SavedRun.open(Path(out))
            self._manifest = found = self._run.manifest
            if not self._takes_any_run and (
                found.origin == "simulation" or found.format == 1 or self._run.scorings()
            ):
                raise FedprivError(
                    f"{out} was not saved by a Flower app of your own.",
                    "Continue it with `fedpriv resume` or `fedpriv deploy submit`.",
                )
            self._last = self._run.round(self._run.finished_rounds())
        else:
            self._manifest = public_plan.own_manifest(schema, regions, settings or {}, out)
            self._last = public_plan.initial_round(self._manifest)
            if out is not None:
                with SavedRun.create(Path(out), self._manifest) as self._run:
                    self._run.save_round(self._last)
        self._begin(self._manifest.recipe)
        hooks = (type(self).step, type(self).model_to_send)
        if self._recipe.aggregation == "ckks" and hooks != (FedAvg.step, FedAvg.model_to_send):
            raise FedprivError(
                "A server without the key cannot change the model.", "Use aggregation=secure."
            )
        self._aggregator = AGGREGATORS[self._recipe.aggregation](self._run)
        self._requests: list[tuple[int, list[str]]] = []
        self._nodes: dict[str, int] = {}
        self._open: tuple[RoundTask, list[str], dict[str, Message], float] | None = None

    @property
    def epsilon(self) -> float:
        """The worst region's ε so far, at `mechanism.delta`; infinite without a guarantee.

        It includes what drafting the schema has cost, as the saved run's does.
        """
        from dp_accounting import ComposedDpEvent

        from fedpriv.privacy.accounting import guarantee

        recipe, settings = self._recipe, self._manifest.settings
        rosters = self._run.rosters() if self._run else self._requests
        draft = [event_of(cost)] if (cost := self._manifest.table_schema.cost) else []
        sizes = released_sizes(self._run.size_noises()) if self._run else {}
        worst = 0.0
        for name, queries in round_queries(recipe, rosters, settings.trainer).items():
            events = [compose(queries), *draft, *([sizes[name].event()] if name in sizes else [])]
            spent = guarantee(ComposedDpEvent(events), settings.mechanism.delta).epsilon
            worst = max(worst, math.inf if spent is None else spent)
        return worst

    def predict(self, rows: "pd.DataFrame") -> "pd.DataFrame":
        """Return the latest global model's predictions, as `Run.predict` does."""
        from fedpriv.models.prediction import Predictor, predict

        if self._last.model is None:
            raise FedprivError("The server holds only ciphertexts.", "Use a key holder's copy.")
        predictor = Predictor(model_for(self._recipe.architecture), self._last.model)
        return predict(self._manifest.table_schema, predictor, rows)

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
        if timeout is not None:
            settings = self._manifest.settings
            settings = settings.replace(federation=settings.federation.replace(timeout=timeout))
            self._manifest = self._manifest.replace(settings=settings)
        with self._run.exclusive() if self._run else contextlib.nullcontext():
            if self._run:  # under the lock, and all of them, so that a damaged one shows now
                self._catch_up(self._run.rounds())
            done, result = self._last.number, Result(self._arrays())
            if initial_arrays and done == 0:
                result.arrays = initial_arrays
            server = _Server(self, grid, result, train_config or ConfigRecord())

            def evaluate(number: int) -> None:
                if evaluate_fn and (metrics := evaluate_fn(number, result.arrays)) is not None:
                    result.evaluate_metrics_serverapp[number] = metrics

            evaluate(done)
            numbers = track(range(done + 1, last_round + 1), "Training")
            for (number,) in run_rounds([server], numbers, self._exchange):
                config = evaluate_config or ConfigRecord()
                if asked := list(self.configure_evaluate(number, result.arrays, config, grid)):
                    replies = grid.send_and_receive(asked, timeout=self._timeout)
                    if (metrics := self.aggregate_evaluate(number, replies)) is not None:
                        result.evaluate_metrics_clientapp[number] = metrics
                evaluate(number)
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return a message for each region of the round. From here on it counts towards ε."""
        started, recipe, manifest = time.perf_counter(), self._recipe, self._manifest
        self._require_planned(server_round)
        if server_round != self._last.number + 1:
            raise FedprivError(
                f"Round {server_round} cannot follow round {self._last.number}.",
                "Call the strategy's own `start`, which goes on where it stopped.",
            )
        weights, model = recipe.weights(server_round), self._last.encrypted or self._flat(arrays)
        sent = {}
        if not isinstance(model, EncryptedModel):
            sent = {name: self.model_to_send(server_round, name, model.copy()) for name in weights}
        with self._stopping():
            task = RoundTask(
                requests_for(manifest, server_round, recipe.asked(server_round), self._run),
                weights,
                model,
                quorum.quorum(manifest.settings, len(weights)),
                Transport(grid, self._find_nodes(grid, server_round), self._timeout),
                {name: np.asarray(each, np.float32) for name, each in sent.items()},
                server_round < recipe.rounds and recipe.weights(server_round + 1) == weights,
                partial(self._can_pay_again, grid, server_round),
            )
            asked, messages = self._address(task)
        self._open = task, asked, messages, started
        return list(messages.values())

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take the step and record the round. Return the model, and how many regions took part."""
        assert self._open is not None, "configure_train comes first"
        (task, asked, messages, started), self._open = self._open, None
        with self._stopping():
            total = self._aggregate(task, asked, messages, replies)
            while total.mean is None and asked:
                notify(
                    f"An attempt at round {server_round} is void, and counts towards ε all the "
                    f"same: {quorum.listed(total.failures)}."
                )
                task.transport.nodes = self._find_nodes(task.transport.grid, server_round)
                asked, messages = self._address(task)
                replies = task.transport.exchange(messages.values())
                total = self._aggregate(task, asked, messages, replies)
        before, model, mean, encrypted = self._last.model, None, None, None
        if isinstance(total.mean, EncryptedModel):
            encrypted = total.mean
        else:
            model, mean = self._stepped(server_round, task.clear_model, total.mean)
            mean = mean if _same(task.clear_model, before) or mean is not None else total.mean
        finished = SavedRound(
            server_round,
            model,
            total.answers,
            total.weights,
            total.failures,
            time.perf_counter() - started,
            task.transport.bytes_sent,
            task.transport.bytes_received,
            total.masked,
            encrypted,
            {name: each for name, each in task.sent.items() if not _same(each, before)},
            mean,
        )
        if self._run:
            self._run.save_round(finished)
        told, self._last = self._last.failures, finished
        self._aggregator.forget()
        without = quorum.listed(total.failures)
        if total.mean is None:
            notify(f"The model goes without round {server_round}: {without}.")
        elif total.failures and total.failures != told:
            notify(f"Round {server_round} went on without some regions: {without}.")
        return self._arrays(), MetricRecord({"num-regions": len(total.weights)})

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
        recipe, mechanism = self._recipe, self._manifest.settings.mechanism.name
        notify(
            f"{len(recipe.regions)} regions, {recipe.rounds} rounds, "
            f"mechanism={mechanism}, aggregation={recipe.aggregation}."
        )

    def _address(self, task: RoundTask) -> tuple[list[str], dict[str, Message]]:
        """Begin an attempt at a round. Return who is asked, and a message for those connected."""
        contents = self._aggregator.configure(task)
        messages = task.transport.address(MessageType.TRAIN, contents)
        self._requests.append((task.number, list(messages)))
        if self._run and contents:  # before sending: a lost reply was released all the same
            self._run.note_request(task.number, list(messages), self._aggregator.attempt)
        return list(contents), messages

    def _aggregate(
        self,
        task: RoundTask,
        asked: list[str],
        messages: Mapping[str, Message],
        replies: Iterable[Message],
    ) -> Aggregate:
        read = partial(self._aggregator.read, task)
        return self._aggregator.aggregate(
            task, task.transport.check(asked, messages, replies, read)
        )

    def _can_pay_again(self, grid: Grid, number: int) -> bool:
        """Return whether a void round may be asked again. Simulated regions have no budget."""
        return True

    def _catch_up(self, saved: list[SavedRound]) -> None:
        """Continue from the saved rounds, with the momentum and the average that they built up."""
        last = saved[-1]
        if self._run and last.number < self._recipe.rounds:
            self._run.require_counts()
        if self._recipe.server and not self._requests:
            self._begin(self._recipe)
            for before, each in pairwise(saved):
                assert before.model is not None  # such a recipe is never encrypted
                self._stepped(each.number, before.model, each.mean if each.weights else None)
        self._last = last

    def _find_nodes(self, grid: Grid, number: int) -> Nodes:
        """Return the node of each connected region. A user's nodes say which region they are."""
        from fedpriv.strategies import fit
        from fedpriv.strategies.standing import Standing

        names, schema = list(self._recipe.weights(number)), self._manifest.schema_digest
        needed = quorum.quorum(self._manifest.settings, len(names))
        absent = find_regions(
            grid,
            self._nodes,
            self._recipe.names,
            names,
            needed,
            schema,
            self._timeout,
            Standing.read,
        )
        # A round that cannot finish must not cost the regions that are there.
        quorum.require_quorum(number, needed, len(names) - len(absent), absent)
        # Nor must a run that would be refused halfway.
        if not (self._run.rosters() if self._run else self._requests):
            hellos = {name: RecordDict() for name in self._recipe.names}
            said = Transport(grid, self._nodes, self._timeout).ask(HELLO, hellos, Standing.read)
            fit.require_allowed(self._manifest.settings, self._recipe, said.valid)
            fit.require_affordable(self._manifest.settings, self._recipe, said.valid)
        return self._nodes

    @property
    def _timeout(self) -> float:
        return self._manifest.settings.federation.timeout

    def _exchange(self, asked: list[Iterable[Message]]) -> list[list[Message]]:
        assert self._open is not None, "an override of configure_train must call the strategy's"
        return [self._open[0].transport.exchange(messages) for messages in asked]

    def _arrays(self) -> ArrayRecord:
        if self._last.model is None:
            return ArrayRecord()
        state = model_for(self._recipe.architecture).state_dict(self._last.model)
        return ArrayRecord({name: Array(values) for name, values in state.items()})

    def _flat(self, arrays: ArrayRecord) -> Floats:
        assert self._last.model is not None  # or the round would be encrypted
        if not arrays:
            return self._last.model
        model = model_for(self._recipe.architecture)
        shapes = {name: each.shape for name, each in model.state_dict(self._last.model).items()}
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

    @contextlib.contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except quorum.RoundFailed as failure:
            again = "the strategy's `start`"
            if self._run and self._manifest.origin == "simulation":
                again = f"`fedpriv resume {shlex.quote(str(self._run.path))}`"
            kept = "saved" if self._run else "kept"
            fix = f"Finished rounds are {kept}. Once that is put right, continue with {again}."
            raise RunStopped(str(failure), fix) from failure


@dataclass(frozen=True)
class _Server:
    """A Flower strategy as the round loop drives it."""

    strategy: Strategy
    grid: Grid
    result: Result
    config: ConfigRecord

    def configure(self, number: int) -> Iterable[Message]:
        return self.strategy.configure_train(number, self.result.arrays, self.config, self.grid)

    def aggregate(self, number: int, replies: list[Message]) -> int:
        arrays, metrics = self.strategy.aggregate_train(number, replies)
        if arrays is not None:
            self.result.arrays = arrays
        if metrics is not None:
            self.result.train_metrics_clientapp[number] = metrics
        return number


def _same(model: Floats, other: Floats | None) -> bool:
    return other is not None and np.array_equal(model, other, equal_nan=True)
