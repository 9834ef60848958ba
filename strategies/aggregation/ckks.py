"""aggregation=ckks: the server adds the regions' encrypted models, and holds no key.

Regions send whole weighted models, not updates. Their sum is the next global model, so a round
needs nothing from earlier ones but that sum.
"""

from itertools import accumulate, pairwise

import numpy as np
from flwr.app import RecordDict

from fedpriv.core import ckks
from fedpriv.core.arrays import Floats
from fedpriv.core.console import printable
from fedpriv.core.settings.base import Count, Fraction
from fedpriv.strategies.aggregation.base import Aggregate, Aggregator, RoundTask
from fedpriv.strategies.messages import (
    BadMessage,
    Refusal,
    Request,
    Wire,
    read_vector,
    require_keys,
    require_summable,
    vector_record,
)
from fedpriv.strategies.region import Region, release_and_keep, require_enough
from fedpriv.strategies.transport import Replies, RoundFailed


class SumTerms(Wire):
    weight: Fraction  # the region's, out of all that are asked
    quorum: Count


class _Layout(Wire):
    lengths: tuple[Count, ...]
    weight: Fraction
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


class CkksAggregator(Aggregator[ckks.EncryptedModel]):
    @staticmethod
    def answer(region: Region, request: Request, content: RecordDict) -> RecordDict:
        terms = SumTerms.read(content, "terms")
        require_enough(region, terms.quorum)
        key = ckks.load_key(region.ckks_key())
        model = _global_model(request, content, key)
        values = release_and_keep(region, request, model)
        if request.query.is_update:
            values += model
        require_summable(values, ckks.LIMIT)
        ciphertexts = key.encrypt(terms.weight * values)
        return encrypted_records(ckks.EncryptedModel(ciphertexts, terms.weight, key.id))

    def configure(self, task: RoundTask) -> dict[str, RecordDict]:
        hidden = isinstance(task.model, ckks.EncryptedModel) and encrypted_records(task.model)
        contents = {}
        for name, share in task.shares(task.weights).items():
            content = hidden or task.content(name)
            terms = SumTerms(weight=share, quorum=task.quorum).record()
            request = task.requests[name].record()
            contents[name] = RecordDict({**content, "request": request, "terms": terms})
        return contents

    def read(self, task: RoundTask, content: RecordDict) -> ckks.EncryptedModel:
        require_keys(content, "ciphertexts", "layout")
        model = read_encrypted(content)
        try:
            ckks.check(model.ciphertexts, task.query.size)
        except ckks.BadCiphertext as error:
            raise BadMessage("ciphertexts that are not those of a model") from error
        return model

    def aggregate(self, task: RoundTask, replies: Replies[ckks.EncryptedModel]) -> Aggregate:
        valid = replies.valid
        task.require_quorum(len(valid), replies.failures)
        key_id, *others = {model.key_id for model in valid.values()}
        if others:  # a sum under different keys would decrypt to noise
            held = (f"{name} has {printable(each.key_id[:16])}" for name, each in valid.items())
            raise RoundFailed(f"The regions must share one CKKS key, but {', '.join(held)}.")
        total = ckks.add([model.ciphertexts for model in valid.values()], task.query.size)
        weight = sum(task.weights[name] for name in valid) / sum(task.weights.values())
        mean = ckks.EncryptedModel(total, weight, key_id)
        return Aggregate(mean, task.shares(valid), replies.failures)


def _global_model(request: Request, content: RecordDict, key: ckks.Key) -> Floats:
    if "model" in content:
        return read_vector(content, "model", request.query.model_size)
    encrypted = read_encrypted(content)
    if encrypted.key_id != key.id:
        raise Refusal(f"its CKKS key, {key.id}, is not the one that this run began with")
    try:
        return key.decrypt(encrypted, request.query.model_size)
    except ckks.BadCiphertext as error:
        raise BadMessage("ciphertexts that do not decrypt to a model") from error
