"""The server's half of `aggregation=pinned`. A round's roster is the regions that are there.

Masks cancel only if the whole roster answers. If one drops out, the attempt is void. It counts
towards ε, because a late reply could still complete the sum. The round is then asked again of those
that are left, as a new attempt with new masks and noise.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from flwr.app import RecordDict

from fedpriv.core import fixed_point
from fedpriv.core.view import Words
from fedpriv.store.log import Asked
from fedpriv.store.run import SavedRun
from fedpriv.strategies.aggregation.base import Aggregate, Aggregator, RoundTask
from fedpriv.strategies.aggregation.pinned import client
from fedpriv.strategies.messages import KEY_EXCHANGE, Request, Roster, read_vector, require_keys
from fedpriv.strategies.transport import NOT_CONNECTED, Replies, RoundFailed, listed

_MOST_MISSES = 2  # of one region, before it is no longer asked
_MOST_VOID_IN_A_ROW = 3
_READY_SECONDS = 60
_NOT_REPEATED = "could not pay for this round again and still for all later ones"
# With its masks gone, a sum of shares lies far below this. With one left, half its values do not.
_LARGEST_SUM = 2**62


class PinnedAggregator(Aggregator[Words]):
    answer = staticmethod(client.answer)

    def __init__(self, run: SavedRun | None = None, ready: Mapping[str, str] = {}) -> None:
        """`ready` has the regions that have just said which roster they have pinned."""
        super().__init__(run)
        self._ready = dict(ready)  # the digest that each has pinned
        self._misses: Counter[str] = Counter()
        self._absent: dict[str, str] = {}
        self._roster: list[str] = []
        self._failures: dict[str, str] = {}  # each region's last
        self._weights: dict[str, int] = {}  # of the roster
        self._attempt = 0
        self._replayed = False
        self._void_in_a_row = 0

    def configure(self, task: RoundTask) -> dict[str, RecordDict]:
        if self._void_in_a_row >= _MOST_VOID_IN_A_ROW:
            raise RoundFailed(
                f"Regions dropped out of {self._void_in_a_row} attempts in a row at round "
                f"{task.number}: {listed(self._failures)}."
            )
        self._absent = self._not_ready(task)
        self._roster = [name for name in task.requests if name not in self._absent]
        task.require_quorum(len(self._roster), self._absent)
        if len({self._ready[name] for name in self._roster}) > 1:
            held = {name: f"has {self._ready[name]}" for name in self._roster}
            raise RoundFailed(f"The regions must have pinned one roster, but {listed(held)}.")
        self._attempt, self._replayed = 0, False
        if earlier := task.last_attempt():
            self._follow(task, earlier)
        self._weights = {name: task.weights[name] for name in self._roster}
        sized = replace(task, requests={n: self.as_sent(task.requests[n]) for n in self._roster})
        return {name: sized.content(name) for name in self._roster}

    def as_sent(self, request: Request) -> Request:
        """Add the roster and the attempt, and size a share of the noise for that roster."""
        roster = Roster(pinned=self._ready[request.region], weights=self._weights)
        query = request.query.among(len(self._roster))
        return request.replace(query=query, roster=roster, attempt=self._attempt)

    def read(self, task: RoundTask, content: RecordDict) -> Words:
        require_keys(content, "masked")
        return read_vector(content, "masked", task.query.size, np.uint64)

    def aggregate(self, task: RoundTask, replies: Replies[Words]) -> Aggregate:
        failures, query = {**self._absent, **replies.failures}, task.query
        if replies.failures or not self._roster:
            self._note_misses(replies)
            return Aggregate(None, {}, failures)
        total = sum(replies.valid.values(), np.zeros(query.size, np.uint64))
        if query.is_share:
            whole = total.view(np.int64)
            mean = query.mean_of_shares(whole, sum(task.weights[name] for name in self._roster))
            unmasked = (np.abs(whole.astype(np.float64)) < _LARGEST_SUM).all()
        else:
            mean = fixed_point.decode(total) * query.masked_unit
            unmasked = (np.abs(mean) <= fixed_point.LIMIT * query.masked_unit).all()
        if not unmasked:
            raise RoundFailed(
                f"The masks of round {task.number} do not cancel: the regions were not all sent "
                "the same model and terms, or one sent something else than its answer."
            )
        return Aggregate(mean, task.shares(self._roster), failures)

    def _follow(self, task: RoundTask, earlier: Asked) -> None:
        """Choose how to go on after an earlier attempt at this round."""
        roster = list(earlier.queries)
        if earlier.repeatable and not self._void_in_a_row and set(roster) <= set(self._roster):
            self._attempt, self._roster, self._replayed = earlier.attempt, roster, True
        elif task.can_pay_again():
            self._attempt = earlier.attempt + 1
        else:
            self._absent |= dict.fromkeys(self._roster, _NOT_REPEATED)
            self._roster = []

    def forget(self) -> None:
        self._void_in_a_row = 0

    def _not_ready(self, task: RoundTask) -> dict[str, str]:
        """Return why each region cannot be asked. One that is new or has failed is tried first."""
        nodes = task.transport.nodes
        absent = {name: NOT_CONNECTED for name in task.requests if name not in nodes}
        for name in task.requests:
            if name in absent:
                self._ready.pop(name, None)
            elif self._misses[name] >= _MOST_MISSES:
                absent[name] = f"{self._failures[name]}, and was left out since"
        untried = task.requests.keys() - absent.keys() - self._ready.keys()
        contents = {
            name: RecordDict({"request": request.record()})
            for name, request in task.requests.items()
            if name in untried
        }
        brief = replace(task.transport, timeout=min(task.transport.timeout, _READY_SECONDS))
        replies = brief.ask(KEY_EXCHANGE, contents, partial(client.Ready.read, key="ready"))
        self._ready |= {name: ready.pinned for name, ready in replies.valid.items()}
        return absent | replies.failures

    def _note_misses(self, replies: Replies[Words]) -> None:
        self._void_in_a_row += 1
        self._failures |= replies.failures
        for name in replies.failures:
            del self._ready[name]
            # A node that was killed before it had stored its reply refuses to repeat that attempt.
            if not (self._replayed and name in replies.refused):
                self._misses[name] += _MOST_MISSES if name in replies.refused else 1
