"""What the ClientApp needs from the region that it speaks for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import FedprivError
from fedpriv.core.files import digest
from fedpriv.core.progress import notify
from fedpriv.datasets.encoding import Encoding, group_labels
from fedpriv.datasets.schema import Schema
from fedpriv.models.module import sources
from fedpriv.models.module.model import ModuleModel, columns_of
from fedpriv.models.registry import model_for, task_for
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import SecureStream, Stream
from fedpriv.store import region_files
from fedpriv.strategies.aggregation.pinned.keys import PinnedKeys
from fedpriv.strategies.messages import Refusal, Request


class Region(Protocol):
    """Only `release` may import torch or read records: key exchange opens a region too."""

    def release(self, request: Request, model: Floats) -> NDArray[Any]:
        """Return the protected answer to the request's query, or raise Refusal.

        It leaves the node in no other form than `request.aggregation` names.
        """

    def is_seeded(self, request: Request) -> bool:
        """Whether this round is an experiment that a known seed must repeat to the last bit."""

    @property
    def folder(self) -> Path:
        """An existing private folder for this region in this run, which outlives a restart."""

    @property
    def smallest_sum(self) -> int:
        """The fewest regions whose masked or encrypted updates may be summed."""

    def ckks_key(self) -> Path:
        """The file that holds the regions' shared key. Raises Refusal if there is none."""

    def pinned_keys(self) -> PinnedKeys:
        """Its long-lived key, and those that it has pinned. Raises Refusal if there are none.

        A region that has them answers a round's `release` once, or again with the same values.
        """


def require_schema(request: Request, schema: Schema) -> None:
    """Refuse a request that was planned for other columns, or for another unit of privacy."""
    if request.schema_digest != digest(schema.to_dict()):
        raise Refusal("it has another schema than the run")
    if request.query.terms.rows_per_person != schema.rows_per_person:
        raise Refusal(f"its schema allows a person {schema.rows_per_person} rows")
    ends = request.architecture.inputs, model_for(request.architecture).task
    if ends != (Encoding(schema).width, task_for(schema)):
        raise Refusal("the model does not fit its schema")
    if len(request.plan.class_weights or schema.classes) != len(schema.classes):
        raise Refusal("the class weights do not fit its schema")
    sizes = tuple(map(len, group_labels(schema).values()))
    if request.histogram and request.histogram.groups not in ((), sizes):
        raise Refusal("the groups do not fit its schema")
    # With too few bins or too many columns, the records would decide whether the answer fails.
    if (bins := request.architecture.binning) and (
        [(each.start, each.stop) for each in bins.columns]
        != [(block.start, block.stop) for block in Encoding(schema).blocks]
        or bins.target_bins != task_for(schema).bin_count
    ):
        raise Refusal("the model's bins do not fit its schema")
    if (own := request.architecture.module) and own.columns != columns_of(Encoding(schema).blocks):
        raise Refusal("the module's columns do not fit its schema")


def load_module(request: Request, policy: Policy) -> None:
    """Import the request's module, if it has one that the policy names. Nothing is charged yet."""
    if not isinstance(model := model_for(request.architecture), ModuleModel):
        return
    if objection := policy.objection_to_model(request.architecture):
        raise Refusal(objection)
    sources.serve(model.spec.path)
    try:
        model.network()
    except FedprivError as error:
        notify(str(error))  # it may quote the node's own paths, so it stays here
        raise Refusal("its module is not installed, or is not the one of the run") from error


def release_and_keep(
    region: Region, request: Request, model: Floats, dither: Stream | None = None
) -> Doubles:
    """Return the answer for a weighted, hidden sum."""
    answer = region.release(request, model)
    if not region.is_seeded(request):
        answer = request.query.dither(answer, model, dither or SecureStream())
    keep(region, request, answer)
    return answer.astype(np.float64)


def keep(region: Region, request: Request, update: NDArray[Any]) -> None:
    """Store an update that goes into a hidden sum, for the region's own view of the run."""
    if request.query.moves_model:
        kept = update.astype(np.float32)
        region_files.save_update(region.folder, request.run_id, request.round, kept)


def require_enough(region: Region, regions: int) -> None:
    if regions < region.smallest_sum:
        raise Refusal(f"it joins no sum of fewer than {region.smallest_sum} regions")


def require_fair_weight(request: Request, weights: Mapping[str, int]) -> None:
    """All regions of a sum are told the same weights, so each vouches to the others for its own."""
    if set(weights.values()) != {1} and weights[request.plan.name] != request.plan.rows:
        raise Refusal("weights must be equal, or be the regions' declared sizes")
