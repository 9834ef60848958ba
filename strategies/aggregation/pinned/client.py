"""A region's half of `aggregation=pinned`.

Its masks depend on all that the regions of a sum must agree on. So a server that tells one of them
another roster, model, rate, amount of training or shared noise gets a sum in which the masks do not
cancel.
"""

import hashlib
from typing import Annotated

import numpy as np
from flwr.app import RecordDict
from pydantic import Field

from fedpriv.core import fixed_point
from fedpriv.core.arrays import Floats
from fedpriv.core.files import digest
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.messages import (
    BadMessage,
    Refusal,
    Request,
    Roster,
    Wire,
    read_vector,
    require_summable,
    vector_record,
)
from fedpriv.strategies.region import (
    Region,
    keep,
    release_and_keep,
    require_enough,
    require_fair_weight,
)


class Ready(Wire):
    """The answer to a request without a model, which costs nothing."""

    pinned: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


def answer(region: Region, request: Request, content: RecordDict) -> RecordDict:
    keys, query = region.pinned_keys(), request.query
    if "model" not in content:
        return RecordDict({"ready": Ready(pinned=keys.digest).record()})
    roster = _agreed_roster(region, keys, request)
    model = read_vector(content, "model", query.model_size)
    context = context_of(request, model)
    if query.is_share:
        share = region.release(request, model)
        keep(region, request, query.mean_of_shares(share, query.weight))
        words = share.view(np.uint64)  # never weighted, checked or refused: it has little noise
    else:
        values = release_and_keep(region, request, model, keys.dither(context)) / query.masked_unit
        require_summable(values, fixed_point.LIMIT)
        weight = roster.weights[keys.name] / sum(roster.weights.values())
        words = fixed_point.encode(values * weight)
    masked = words + keys.masks(roster.weights, context, query.size)
    return RecordDict({"masked": vector_record(masked)})


def context_of(request: Request, model: Floats) -> str:
    """Return a digest of the request and the model, but for what differs between regions."""
    round_terms = request.model_dump_json(exclude={"region", "query"})
    common = (round_terms + digest(request.query.common_terms())).encode()
    return hashlib.sha256(hashlib.sha256(common).digest() + model.tobytes()).hexdigest()


def _agreed_roster(region: Region, keys: PinnedKeys, request: Request) -> Roster:
    if (roster := request.roster) is None:
        raise BadMessage("no roster")
    if roster.pinned != keys.digest:
        raise Refusal(f"it has pinned another roster, {keys.digest}")
    if keys.name not in roster.weights or not roster.weights.keys() <= keys.members.keys():
        raise Refusal("the round's roster lacks it, or names a region that it has not pinned")
    require_enough(region, len(roster.weights))
    if not request.query.is_share:  # shares are added up without weights
        require_fair_weight(request, roster.weights)
    if request.query.terms.summed not in (None, len(roster.weights)):
        raise Refusal("the shares of the noise are not sized for the round's roster")
    if request.query.stddev == 0 and len(roster.weights) < len(keys.members):
        # Two such sums at one model would differ by the bare update of whoever is left out.
        raise Refusal("without noise it joins no sum but that of all regions that it has pinned")
    return roster
