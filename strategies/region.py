"""What the ClientApp needs from the region that it speaks for."""

from pathlib import Path
from typing import Protocol

import numpy as np
from flwr.app import Context

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.stored import region_files
from fedpriv.privacy.randomness import SecureStream
from fedpriv.privacy.snapping import dithered
from fedpriv.strategies.messages import Refusal, TrainRequest


class Region(Protocol):
    """Only `release` may import torch or read records: key exchange opens a region too."""

    def release(self, request: TrainRequest, model: Floats) -> Floats:
        """Train for one round and return the protected update, or raise Refusal.

        The update leaves the node in no other form than `request.aggregation` names.
        """

    def is_seeded(self, request: TrainRequest) -> bool:
        """Whether this round is an experiment that a known seed must repeat to the last bit."""

    @property
    def folder(self) -> Path:
        """An existing private folder for this region in this run, which outlives a restart."""

    @property
    def smallest_sum(self) -> int:
        """The fewest regions whose masked or encrypted updates may be summed."""

    def ckks_key(self) -> Path:
        """The file that holds the regions' shared key. Raises Refusal if there is none."""


def open_region(context: Context, request: TrainRequest) -> Region:
    """The node's own configuration says whether it is real. No message can change that."""
    if "partition-id" in context.node_config:
        from fedpriv.app.simulated import SimulatedRegion

        return SimulatedRegion.open(request)
    from fedpriv.deploy.node.region import open_deployed_region

    return open_deployed_region(context, request)


def release_and_keep(region: Region, request: TrainRequest, model: Floats) -> Doubles:
    """Return the update for a hidden sum, and keep it: the server cannot, for the region's view."""
    if region.is_seeded(request):
        update = region.release(request, model).astype(np.float64)
    else:
        update = dithered(region.release(request, model), model, request.plan, SecureStream())
    kept = update.astype(np.float32)
    region_files.save_update(region.folder, request.run_id, request.round, kept)
    return update


def require_enough(region: Region, regions: int) -> None:
    if regions < region.smallest_sum:
        raise Refusal(f"it joins no sum of fewer than {region.smallest_sum} regions")
