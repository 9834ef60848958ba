"""What the ClientApp needs from the region that it speaks for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedpriv.core.arrays import Doubles, Floats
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
    if request.query.is_update:
        kept = update.astype(np.float32)
        region_files.save_update(region.folder, request.run_id, request.round, kept)


def require_enough(region: Region, regions: int) -> None:
    if regions < region.smallest_sum:
        raise Refusal(f"it joins no sum of fewer than {region.smallest_sum} regions")


def require_fair_weight(request: Request, weights: Mapping[str, int]) -> None:
    """All regions of a sum are told the same weights, so each vouches to the others for its own."""
    if set(weights.values()) != {1} and weights[request.region] != request.query.weight:
        raise Refusal("weights must be equal, or be the regions' declared sizes")
