"""The one round loop, for every job, in a simulation and on real nodes alike.

It logs a round's queries, sends them, lets an aggregator add up the replies, checks that honest
regions could have produced the aggregate, hands it to the job, and saves the round.
"""

import contextlib
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedpriv.core.ckks import EncryptedModel
from fedpriv.core.errors import RunStopped
from fedpriv.core.progress import notify
from fedpriv.core.settings.training import AggregationName
from fedpriv.jobs.job import Job, Round
from fedpriv.jobs.quorum import quorum
from fedpriv.store.log import Asked
from fedpriv.store.rounds import SavedRound
from fedpriv.store.run import Manifest, SavedRun
from fedpriv.strategies.aggregation.base import Aggregate, Aggregator, RoundTask
from fedpriv.strategies.aggregation.kinds import AGGREGATORS
from fedpriv.strategies.messages import Request
from fedpriv.strategies.plausibility import ImpossibleSum, require_plausible
from fedpriv.strategies.transport import Nodes, RoundFailed, Transport, listed, require_quorum

if TYPE_CHECKING:
    from fedpriv.strategies.preflight import Standing


class Directory(ABC):
    """How a server learns which node speaks for which region."""

    @abstractmethod
    def find(
        self, grid: Grid, names: list[str], needed: int, timeout: float
    ) -> tuple[Nodes, dict[str, str]]:
        """Wait for `needed` of the regions. Return the nodes, and why each absent one is absent."""

    def approve(self, grid: Grid, timeout: float) -> None:
        """Refuse a run that the regions would not finish. It is called before the first request."""
        return

    def standings(self, grid: Grid, timeout: float) -> Mapping[str, "Standing"]:
        """Return what the connected regions say of their budgets. Simulated ones have none."""
        return {}


@dataclass
class _Attempt:
    """An attempt at a round, between sending its messages and adding up the replies."""

    task: RoundTask
    aggregator: Aggregator[Any]
    asked: list[str]
    messages: dict[str, Message]  # to those of `asked` that are connected


class RoundLoop:
    """Puts a job's rounds to the regions. Without `run`, the log is kept in memory alone."""

    def __init__(self, manifest: Manifest, directory: Directory, run: SavedRun | None) -> None:
        self.manifest, self.directory, self.run = manifest, directory, run
        self.log = run.log() if run else manifest.new_log()
        self.timeout = manifest.settings.federation.timeout
        self.aggregators: dict[AggregationName, Aggregator[Any]] = {}  # each is made on first use
        self._open: _Attempt | None = None
        self._started = 0.0
        self._failures_told: Mapping[str, str] = {}

    def complete(self, job: Job, grid: Grid) -> None:
        """Ask all that the job has still to ask. Raises RunStopped at a round that fails."""
        with self.resumed(job):
            anew = False
            while asked := job.next_round():
                earlier = None if anew or asked.number else self._unfinished(job, asked)
                try:
                    messages = self.begin(job, replace(asked, number=asked.number or earlier), grid)
                    self.finish(job, self.exchange(messages))
                    anew = False
                except RoundFailed as failure:
                    # A node that was killed before it had stored its answer gives no other.
                    refused = self._open and self._open.task.transport.refusals
                    if repeated := earlier and isinstance(failure, ImpossibleSum):
                        notify(f"Round {earlier} was repeated unchanged, so it is asked anew.")
                    anew = bool(repeated or (earlier and refused))
                    self._close()
                    if not (anew or job.go_without(str(failure))):
                        raise

    @contextlib.contextmanager
    def resumed(self, job: Job) -> Iterator[None]:
        """Hold the run's lock, with the job where its saved rounds leave it."""
        with self.run.exclusive() if self.run else contextlib.nullcontext(), self.stopping():
            if self.run:
                self.log = self.run.log()
                job.resume(self.run.saved_rounds(job.folder, self.log))
            yield

    @contextlib.contextmanager
    def stopping(self) -> Iterator[None]:
        """Turn a failed round into a message that says how to go on."""
        try:
            yield
        except RoundFailed as failure:
            again = "the strategy's `start`"
            if self.run and self.manifest.origin == "simulation":
                again = f"`fedpriv resume {shlex.quote(str(self.run.path))}`"
            kept = "saved" if self.run else "kept"
            fix = f"Finished rounds are {kept}. Once that is put right, continue with {again}."
            raise RunStopped(str(failure), fix) from failure

    def begin(self, job: Job, asked: Round, grid: Grid) -> list[Message]:
        """Log the round, and return its messages. From here on it counts towards ε."""
        self._open, self._started = None, time.perf_counter()
        number = asked.number or 1 + max((each.round for each in self.log.requests), default=0)
        aggregation = asked.aggregation or self.manifest.settings.aggregation.name
        common = Request.common(self.manifest, number, aggregation, self.run)
        needed = asked.quorum or quorum(self.manifest.settings, len(asked.queries))
        nodes = self.find(grid, number, list(asked.queries), needed)
        if not self.log.requests:
            self.directory.approve(grid, self.timeout)
        task = RoundTask(
            {
                n: Request(region=n, query=q, once=asked.once, **common)
                for n, q in asked.queries.items()
            },
            asked.weights or dict.fromkeys(asked.queries, 1),
            asked.model,
            needed,
            Transport(grid, nodes, self.timeout),
            asked.models_apart,
            asked.same_regions_follow,
            partial(self.log.last, number),
            lambda: asked.essential or self._can_pay(job, grid),
        )
        if aggregation not in self.aggregators:
            self.aggregators[aggregation] = AGGREGATORS[aggregation](self.run)
        return list(self._attempt(task, self.aggregators[aggregation]).messages.values())

    def exchange(self, messages: Iterable[Message]) -> list[Message]:
        assert self._open is not None, "a round's messages come from `begin`"
        return self._open.task.transport.exchange(messages)

    def finish(self, job: Job, replies: Iterable[Message]) -> SavedRound:
        """Add up the replies, give the job the aggregate, and save the round."""
        assert self._open is not None, "`begin` comes first"
        task, aggregator = self._open.task, self._open.aggregator
        total = _aggregate(self._open, replies)
        while total.mean is None and self._open.asked:
            notify(
                f"An attempt at round {task.number} is void, and counts towards ε all the same: "
                f"{listed(total.failures)}."
            )
            names = list(task.requests)
            task.transport.nodes = self.find(task.transport.grid, task.number, names, task.quorum)
            attempt = self._attempt(task, aggregator)
            total = _aggregate(attempt, self.exchange(attempt.messages.values()))
        logged, mean = self.log.last(task.number), total.mean
        queries = logged.queries if logged else {}
        sent = None if isinstance(task.model, EncryptedModel) else task.model
        require_plausible(task.number, total, queries, sent, self.manifest, self.log.sizes)
        finished = job.record(
            SavedRound(
                task.number,
                updates=total.answers,
                weights=total.weights,
                failures=total.failures,
                seconds=time.perf_counter() - self._started,
                bytes_to_regions=task.transport.bytes_sent,
                bytes_from_regions=task.transport.bytes_received,
                masked=total.masked,
                encrypted=mean if isinstance(mean, EncryptedModel) else None,
                mean=None if isinstance(mean, EncryptedModel) else mean,
                queries=queries,
            )
        )
        if self.run:
            self.run.save_round(finished, job.folder)
        aggregator.forget()
        self._open = None
        if mean is None:
            notify(f"The model goes without round {task.number}: {listed(total.failures)}.")
        elif total.failures and total.failures != self._failures_told:
            notify(f"Round {task.number} went on without some regions: {listed(total.failures)}.")
        self._failures_told = total.failures
        return finished

    def find(self, grid: Grid, number: int, names: list[str], needed: int) -> Nodes:
        """Return the nodes. A round that cannot finish must not cost the regions that are there."""
        nodes, absent = self.directory.find(grid, names, min(needed, len(names)), self.timeout)
        require_quorum(number, needed, len(names) - len(absent), absent)
        return nodes

    def _attempt(self, task: RoundTask, aggregator: Aggregator[Any]) -> _Attempt:
        contents = aggregator.configure(task)
        messages = task.transport.address(MessageType.TRAIN, contents)
        if contents:  # before sending: a lost reply was released all the same
            sent = {name: aggregator.as_sent(task.requests[name]) for name in contents}
            first, seeded = next(iter(sent.values())), self.manifest.settings.randomness == "seeded"
            queries = {name: sent[name].query for name in messages}
            self.log.add(
                Asked(task.number, queries, first.attempt, first.is_answered_once or seeded)
            )
        self._open = _Attempt(task, aggregator, list(contents), messages)
        return self._open

    def _close(self) -> None:
        """Let the next round start afresh, whatever an aggregator has noted of a failed one."""
        self._open = None
        self.aggregators.clear()

    def _unfinished(self, job: Job, asked: Round) -> int | None:
        """Return the unsaved round in which this was asked before, if asking again is free.

        A region repeats only its last answers, but a seed repeats any.
        """
        seeded = self.manifest.settings.randomness == "seeded"
        for earlier in reversed(self.log.requests if seeded else self.log.requests[-1:]):
            queries, saved = (
                earlier.queries,
                self.run and self.run.has_round(earlier.round, job.folder),
            )
            same = queries.keys() <= asked.queries.keys() and all(
                query == asked.queries[name].among(len(queries)) for name, query in queries.items()
            )
            if self.run and earlier.repeatable and same and not saved:
                return earlier.round
        return None

    def _can_pay(self, job: Job, grid: Grid) -> bool:
        """Return whether every region can pay for all that the job still plans, this round too."""
        from fedpriv.strategies.preflight import can_pay  # its accountant loads slowly

        return can_pay(job.planned(), self.directory.standings(grid, self.timeout))


def _aggregate(attempt: _Attempt, replies: Iterable[Message]) -> Aggregate:
    task, read = attempt.task, partial(attempt.aggregator.read, attempt.task)
    checked = task.transport.check(attempt.asked, attempt.messages, replies, read)
    return attempt.aggregator.aggregate(task, checked)
