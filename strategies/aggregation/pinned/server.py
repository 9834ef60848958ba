"""The server's half of `aggregation=pinned`. A round's roster is the regions that are there.

Masks cancel only if the whole roster answers. If one drops out, the round is void: it counts
towards ε, because a late reply could still complete the sum, and the next round goes on without it.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from flwr.app import RecordDict

from fedpriv.core.stored.run import SavedRun
from fedpriv.core.view import Words
from fedpriv.strategies.aggregation.base import Aggregate, Aggregator, RoundTask
from fedpriv.strategies.aggregation.pinned import client
from fedpriv.strategies.aggregation.secure import fixed_point
from fedpriv.strategies.messages import KEY_EXCHANGE, Roster, read_vector, require_keys
from fedpriv.strategies.quorum import RoundFailed, listed
from fedpriv.strategies.transport import NOT_CONNECTED, Replies

_MOST_MISSES = 2  # of one region, before it is no longer asked
_MOST_VOID_IN_A_ROW = 3
_READY_SECONDS = 60
_NOT_REPEATED = "was in a roster that cannot be asked again"
# With its masks gone, a sum of shares lies far below this. With one left, half its values do not.
_LARGEST_SUM = 2**62


class PinnedAggregator(Aggregator[Words]):
    answer = staticmethod(client.answer)

    def __init__(self, run: SavedRun | None = None) -> None:
        super().__init__(run)
        self._ready: dict[str, str] = {}  # the digest that each has pinned
        self._misses: Counter[str] = Counter()
        self._absent: dict[str, str] = {}
        self._roster: list[str] = []
        self._asked_before = False
        self._void_in_a_row = 0

    def configure(self, task: RoundTask) -> dict[str, RecordDict]:
        if self._void_in_a_row >= _MOST_VOID_IN_A_ROW:
            raise RoundFailed(f"Regions dropped out of {self._void_in_a_row} rounds in a row.")
        self._absent = self._not_ready(task)
        self._roster = [name for name in task.requests if name not in self._absent]
        task.require_quorum(len(self._roster), self._absent)
        if len({self._ready[name] for name in self._roster}) > 1:
            held = {name: f"has {self._ready[name]}" for name in self._roster}
            raise RoundFailed(f"The regions must have pinned one roster, but {listed(held)}.")
        earlier = self.run.asked_in(task.number) if self.run else []
        self._asked_before = bool(earlier)
        if earlier and task.query.noise:
            # A region answers a round on one set of terms. Only a stored or seeded reply repeats.
            assert self.run is not None
            repeats = self.run.manifest.origin != "simulation"
            repeats |= self.run.settings.randomness == "seeded"
            if not (repeats and set(earlier) <= set(self._roster)):
                self._absent = self._absent or dict.fromkeys(earlier, _NOT_REPEATED)
                earlier = []
            self._roster = earlier
        weights = {name: task.weights[name] for name in self._roster}
        requests = {}
        for name in self._roster:
            request, roster = task.requests[name], Roster(pinned=self._ready[name], weights=weights)
            requests[name] = request.among(roster)
        sized = replace(task, requests=requests)
        return {name: sized.content(name) for name in requests}

    def read(self, task: RoundTask, content: RecordDict) -> Words:
        require_keys(content, "masked")
        return read_vector(content, "masked", task.query.size, np.uint64)

    def aggregate(self, task: RoundTask, replies: Replies[Words]) -> Aggregate:
        failures, query = {**self._absent, **replies.failures}, task.query
        if replies.failures or not self._roster:
            self._note_misses(task, replies)
            return Aggregate(None, {}, failures)
        self._void_in_a_row = 0
        total = sum(replies.valid.values(), np.zeros(query.size, np.uint64))
        if query.is_share:
            whole = total.view(np.int64)
            mean = query.mean(whole, sum(task.weights[name] for name in self._roster))
            unmasked = (np.abs(whole.astype(np.float64)) < _LARGEST_SUM).all()
        else:
            mean = fixed_point.decode(total)
            unmasked = (np.abs(mean) <= fixed_point.LIMIT).all()
        if not unmasked:
            raise RoundFailed(
                f"The masks of round {task.number} do not cancel: the regions were not all sent "
                "the same model and terms, or one sent something else than its answer."
            )
        return Aggregate(mean, task.shares(self._roster), failures)

    def _not_ready(self, task: RoundTask) -> dict[str, str]:
        """Return why each region cannot be asked. One that is new or has failed is tried first."""
        nodes = task.transport.nodes
        absent = {name: NOT_CONNECTED for name in task.requests if name not in nodes}
        for name in task.requests:
            if name in absent:
                self._ready.pop(name, None)
            elif self._misses[name] >= _MOST_MISSES:
                absent[name] = "was left out, as it had refused or dropped out twice"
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

    def _note_misses(self, task: RoundTask, replies: Replies[Words]) -> None:
        """Stop where waiting is better than a void round: without noise, and for the counts."""
        if task.query.noise == 0 or (task.request.plan.counts and not self._asked_before):
            raise RoundFailed(
                f"Round {task.number} needs every reply of its roster: {listed(replies.failures)}."
            )
        self._void_in_a_row += 1
        for name in replies.failures:
            del self._ready[name]
            refused = name in replies.refused and not self._asked_before
            self._misses[name] += _MOST_MISSES if refused else 1
