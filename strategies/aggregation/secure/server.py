"""The server's half of secure aggregation.

Keys and shares do not depend on the model, so the next round's travel with this round's last two
steps. A round then takes two exchanges, and four only when its regions are not those of the last.
"""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flwr.app import RecordDict

from fedpriv.core import files, fixed_point
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.view import Words
from fedpriv.store.run import SavedRun
from fedpriv.strategies.aggregation.base import Aggregate, Aggregator, RoundTask
from fedpriv.strategies.aggregation.secure import client, primitives
from fedpriv.strategies.aggregation.secure.steps import (
    Answers,
    Bytes32,
    MaskStep,
    PublicKeys,
    Revealed,
    Session,
    ShareStep,
    Steps,
    UnmaskStep,
)
from fedpriv.strategies.messages import (
    KEY_EXCHANGE,
    BadMessage,
    Request,
    Wire,
    read_vector,
    require_keys,
)
from fedpriv.strategies.transport import Replies, RoundFailed, listed

FORMAT = 3  # earlier formats had other masks
_FILE = "rounds/unmasking.safetensors"


class Notes(Wire):
    session: Session
    mask_keys: dict[str, Bytes32]  # public; of all that shared their secrets
    failures: dict[str, str]
    bytes_sent: int
    bytes_received: int


@dataclass(frozen=True)
class Collected:
    notes: Notes
    masked: dict[str, Words]  # the survivors', in the recipe's order


class Journal:
    """Keeps a round whose unmasking has begun, in the run's folder too if there is one.

    It is finished later, and never started afresh: with other survivors there would be two sums,
    whose difference could be one region's update. Regions refuse that.
    """

    def __init__(self, run: SavedRun | None) -> None:
        self._run = run
        self._kept: Collected | None = None

    def save(self, collected: Collected) -> None:
        self._kept = collected
        if self._run:
            tensors = {f"masked/{name}": words for name, words in collected.masked.items()}
            notes = {"format": FORMAT, "json": collected.notes.model_dump_json()}
            self._run.write_tensors(_FILE, tensors, notes)

    def load(self, number: int) -> Collected | None:
        if self._run and not self._kept and (self._run.path / _FILE).exists():
            tensors, header = self._run.read_tensors(_FILE)
            files.require_format(self._run.path / _FILE, header, FORMAT)
            if header["format"] < FORMAT:  # the same survivors may try again
                return None
            notes = Notes.model_validate_json(header["json"])
            keys = {name: f"masked/{name}" for name in notes.session.weights}
            masked = {name: tensors[key] for name, key in keys.items() if key in tensors}
            self._kept = Collected(notes, masked)
        return self._kept if self._kept and self._kept.notes.session.round == number else None

    def discard(self) -> None:
        self._kept = None
        if self._run:
            (self._run.path / _FILE).unlink(missing_ok=True)


def strip(
    collected: Collected, revealed: Mapping[str, Revealed], model: Floats, request: Request
) -> dict[str, Words]:
    """Each survivor's vector with only the masks between survivors left on it.

    `request` is any region's of that round.
    """
    session, public = collected.notes.session, collected.notes.mask_keys
    context, size, positions = (
        session.mask_context(model, request),
        request.query.size,
        session.positions,
    )
    holders = {positions[name]: revealed[name] for name in list(revealed)[: session.threshold]}
    stripped = {}
    for name, words in collected.masked.items():
        seed = primitives.combine({at: shares.seeds[name] for at, shares in holders.items()})
        stripped[name] = words - primitives.mask(seed, context, size)
    for gone in public.keys() - stripped.keys():
        key = primitives.combine({at: shares.mask_keys[gone] for at, shares in holders.items()})
        for name, words in stripped.items():
            words += primitives.pair_masks(gone, key, {name: public[name]}, context, size)
    return stripped


def weighted_mean(stripped: Mapping[str, Words], weights: Mapping[str, int]) -> Doubles | None:
    """None if the masks do not cancel. `weights` are those of all regions that were asked."""
    total = fixed_point.decode(np.sum(list(stripped.values()), axis=0, dtype=np.uint64))
    if np.abs(total).max() > 1.001 * fixed_point.LIMIT:
        return None
    return total * (sum(weights.values()) / sum(weights[name] for name in stripped))


Value = TypeVar("Value")


@dataclass(frozen=True)
class _Advertised:
    session: Session
    keys: dict[str, PublicKeys]

    def step(self) -> ShareStep:
        return ShareStep(round=self.session.round, session=self.session.id, public=self.keys)


@dataclass(frozen=True)
class _Shared:
    advertised: _Advertised
    encrypted_shares: dict[str, dict[str, bytes]]  # by sender, then by receiver
    failures: dict[str, str]


Masked = tuple[Words, PublicKeys | None]  # an answer, and the keys for the next round


class SecureAggregator(Aggregator[Masked]):
    answer = staticmethod(client.answer)

    def __init__(self, run: SavedRun | None = None) -> None:
        self._journal = Journal(run)
        self._prepared: _Shared | None = None  # for the coming round; one attempt uses it up
        self._shared: _Shared | None = None  # of the round under way
        self._following: Session | None = None

    def configure(self, task: RoundTask) -> dict[str, RecordDict]:
        prepared, self._prepared = self._prepared, None
        if self._journal.load(task.number):
            return {}  # its unmasking has begun
        self._shared = shared = _reuse(task, prepared) or _prepare(task)
        self._following = _session(task, task.number + 1) if task.repeats else None
        session, contents = shared.advertised.session.id, {}
        for name in shared.encrypted_shares:
            own = {peer: to[name] for peer, to in shared.encrypted_shares.items() if peer != name}
            step = MaskStep(round=task.number, session=session, encrypted_shares=own)
            contents[name] = task.content(name)
            contents[name]["steps"] = Steps(mask=step, advertise=self._following).record()
        return contents

    def read(self, task: RoundTask, content: RecordDict) -> Masked:
        require_keys(content, "answers", "update")
        keys = _keys(Answers.read(content, "answers")) if self._following else None
        return read_vector(content, "update", task.query.size, np.uint64), keys

    def aggregate(self, task: RoundTask, replies: Replies[Masked]) -> Aggregate:
        shared, upcoming = self._shared, None
        if collected := self._journal.load(task.number):
            task.transport.bytes_sent += collected.notes.bytes_sent
            task.transport.bytes_received += collected.notes.bytes_received
        else:
            assert shared is not None  # `configure` came first
            self._journal.save(collected := _collected(task, shared, replies))
            if self._following:
                keys = {name: each for name, (_, each) in replies.valid.items() if each}
                upcoming = _Advertised(self._following, keys)
        revealed, self._prepared = _unmask(task, self._journal, collected, upcoming)
        stripped = strip(collected, revealed, task.clear_model, task.request)
        if (mean := weighted_mean(stripped, task.weights)) is None:
            self._journal.discard()  # the same survivors may try again
            raise RoundFailed(
                f"The masks of round {task.number} do not cancel: "
                "a region sent a wrong masked update or a wrong share."
            )
        mean, failures = mean * task.query.masked_unit, collected.notes.failures
        return Aggregate(mean, task.shares(stripped), failures, masked=stripped)

    def forget(self) -> None:
        self._journal.discard()


def _session(task: RoundTask, number: int) -> Session:
    return Session(
        run_id=task.request.run_id,
        round=number,
        attempt=secrets.token_hex(16),
        weights=dict(task.weights),
        threshold=task.quorum,
    )


def _reuse(task: RoundTask, prepared: _Shared | None) -> _Shared | None:
    """Unless that would leave out a region that is connected now."""
    if prepared is None:
        return None
    absent = [name for name in task.weights if name not in prepared.encrypted_shares]
    if any(name in task.transport.nodes for name in absent):
        return None
    return _Shared(
        prepared.advertised, prepared.encrypted_shares, dict.fromkeys(absent, "is not connected")
    )


def _prepare(task: RoundTask) -> _Shared:
    session = _session(task, task.number)
    keys = _query(task, dict.fromkeys(session.weights, Steps(advertise=session)), _keys)
    task.require_quorum(len(keys.valid), keys.failures)
    advertised = _Advertised(session, keys.valid)
    steps = dict.fromkeys(keys.valid, Steps(share=advertised.step()))
    encrypted_shares = _query(task, steps, lambda answers: _encrypted_shares(answers, advertised))
    failures = keys.failures | encrypted_shares.failures
    task.require_quorum(len(encrypted_shares.valid), failures)
    return _Shared(advertised, encrypted_shares.valid, failures)


def _collected(task: RoundTask, shared: _Shared, replies: Replies[Masked]) -> Collected:
    failures = shared.failures | replies.failures
    task.require_quorum(len(replies.valid), failures)
    notes = Notes(
        session=shared.advertised.session,
        mask_keys={name: shared.advertised.keys[name].mask for name in shared.encrypted_shares},
        failures=failures,
        bytes_sent=task.transport.bytes_sent,
        bytes_received=task.transport.bytes_received,
    )
    return Collected(notes, {name: words for name, (words, _) in replies.valid.items()})


def _unmask(
    task: RoundTask, journal: Journal, collected: Collected, upcoming: _Advertised | None
) -> tuple[dict[str, Revealed], _Shared | None]:
    session, survivors = collected.notes.session, collected.masked.keys()
    expected = (set(survivors), collected.notes.mask_keys.keys() - survivors)

    def read(answers: Answers) -> tuple[Revealed, dict[str, bytes]]:
        shares = answers.revealed
        if shares is None or (set(shares.seeds), set(shares.mask_keys)) != expected:
            raise BadMessage("other shares than it was asked for")
        return shares, _encrypted_shares(answers, upcoming) if upcoming else {}

    steps = Steps(
        unmask=UnmaskStep(round=session.round, session=session.id, survivors=tuple(survivors)),
        share=upcoming.step() if upcoming else None,
    )
    replies = _query(task, dict.fromkeys(survivors, steps), read)
    if len(replies.valid) < session.threshold:
        if len(survivors) - len(replies.refused) < session.threshold:
            journal.discard()  # no return of an absent region could finish this attempt
        raise RoundFailed(
            f"Round {task.number} has {len(replies.valid)} of the {session.threshold} replies it "
            f"needs to unmask its sum: {listed(replies.failures)}. A round keeps the regions that "
            "it was first unmasked for, and no other can take their place.",
        )
    encrypted_shares = {name: sent for name, (_, sent) in replies.valid.items()}
    revealed = {name: shares for name, (shares, _) in replies.valid.items()}
    return revealed, _Shared(upcoming, encrypted_shares, {}) if upcoming else None


def _keys(answers: Answers) -> PublicKeys:
    if answers.public is None:
        raise BadMessage("no keys")
    return answers.public


def _encrypted_shares(answers: Answers, advertised: _Advertised) -> dict[str, bytes]:
    if (
        answers.encrypted_shares is None
        or answers.encrypted_shares.keys() != advertised.keys.keys()
    ):
        raise BadMessage("shares for other regions than this round's")
    return answers.encrypted_shares


def _query(
    task: RoundTask, steps: Mapping[str, Steps], read: Callable[[Answers], Value]
) -> Replies[Value]:
    def read_answers(content: RecordDict) -> Value:
        require_keys(content, "answers")
        return read(Answers.read(content, "answers"))

    contents = {
        name: RecordDict({"request": task.requests[name].record(), "steps": each.record()})
        for name, each in steps.items()
    }
    return task.transport.ask(KEY_EXCHANGE, contents, read_answers)
