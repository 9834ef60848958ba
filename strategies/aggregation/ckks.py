"""aggregation=ckks: the server adds the regions' encrypted models, and holds no key.

Regions send whole weighted models, not updates. Their sum is the next global model, so a round
needs nothing from earlier ones but that sum.
"""

from itertools import accumulate, pairwise

import numpy as np
from flwr.app import MessageType, RecordDict

from fedpriv.core import ckks
from fedpriv.core.arrays import Floats
from fedpriv.core.console import printable
from fedpriv.core.settings.base import Count, Share
from fedpriv.core.stored.rounds import SavedRound
from fedpriv.strategies.aggregation.base import RoundTask
from fedpriv.strategies.messages import (
    BadMessage,
    Refusal,
    TrainRequest,
    Wire,
    read_vector,
    require_keys,
    require_summable,
    vector_record,
)
from fedpriv.strategies.quorum import quorum, stopped
from fedpriv.strategies.region import Region, release_and_keep, require_enough


class Terms(Wire):
    weight: Share  # the region's, out of all that are asked
    quorum: Count


class _Layout(Wire):
    lengths: tuple[Count, ...]
    weight: Share
    key_id: str


def encrypted_records(model: ckks.EncryptedModel) -> RecordDict:
    lengths = tuple(map(len, model.ciphertexts))
    layout = _Layout(lengths=lengths, weight=model.weight, key_id=model.key_id)
    joined = np.frombuffer(b"".join(model.ciphertexts), np.uint8)
    return RecordDict({"ciphertexts": vector_record(joined), "layout": layout.record()})


def read_encrypted(content: RecordDict) -> ckks.EncryptedModel:
    layout = _Layout.read(content, "layout")
    joined = read_vector(content, "ciphertexts", sum(layout.lengths), np.uint8).tobytes()
    parts = (joined[start:end] for start, end in pairwise(accumulate(layout.lengths, initial=0)))
    return ckks.EncryptedModel(tuple(parts), layout.weight, layout.key_id)


def encrypted_round(task: RoundTask) -> SavedRound:
    def read(content: RecordDict) -> ckks.EncryptedModel:
        require_keys(content, "ciphertexts", "layout")
        model = read_encrypted(content)
        try:
            ckks.check(model.ciphertexts, task.size)
        except ckks.BadCiphertext as error:
            raise BadMessage("ciphertexts that are not those of a model") from error
        return model

    weights, previous = task.weights, task.previous.encrypted
    shared = encrypted_records(previous) if previous else {"model": vector_record(task.model)}
    needed = quorum(task.run.settings, len(weights))
    contents = {
        name: RecordDict(
            {
                "request": task.request(name).record(),
                "terms": Terms(weight=share, quorum=needed).record(),
                **shared,
            }
        )
        for name, share in task.shares(weights).items()
    }
    task.note_request(contents)
    replies = task.courier.ask(MessageType.TRAIN, contents, read)
    task.require_quorum(len(replies.valid), replies.failures)
    total = ckks.EncryptedModel(
        ckks.add([model.ciphertexts for model in replies.valid.values()], task.size),
        sum(weights[name] for name in replies.valid) / sum(weights.values()),
        _common_key(task, {name: model.key_id for name, model in replies.valid.items()}),
    )
    shares = task.shares(replies.valid)
    return SavedRound(task.number, None, {}, shares, replies.failures, encrypted=total)


def _common_key(task: RoundTask, key_ids: dict[str, str]) -> str:
    """A sum under different keys would decrypt to noise."""
    first, *others = set(key_ids.values())
    if others:
        held = ", ".join(f"{name} has {printable(key[:16])}" for name, key in key_ids.items())
        raise stopped(task.run, f"The regions must share one CKKS key, but {held}.")
    return first


def answer(region: Region, request: TrainRequest, content: RecordDict) -> RecordDict:
    terms = Terms.read(content, "terms")
    require_enough(region, terms.quorum)
    key = ckks.load_key(region.ckks_key())
    model = _global_model(request, content, key)
    trained = model.astype(np.float64) + release_and_keep(region, request, model)
    require_summable(trained, ckks.LIMIT)
    ciphertexts = key.encrypt(terms.weight * trained)
    return encrypted_records(ckks.EncryptedModel(ciphertexts, terms.weight, key.id))


def _global_model(request: TrainRequest, content: RecordDict, key: ckks.Key) -> Floats:
    if request.round == 1:
        return read_vector(content, "model", request.architecture.size)
    encrypted = read_encrypted(content)
    if encrypted.key_id != key.id:
        raise Refusal(f"its CKKS key, {key.id}, is not the one that this run began with")
    try:
        return key.decrypt(encrypted, request.architecture.size)
    except ckks.BadCiphertext as error:
        raise BadMessage("ciphertexts that do not decrypt to a model") from error
