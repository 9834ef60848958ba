"""The four steps of a session on the wire: advertise, share, mask, unmask.

One message may carry a step of this round's session and one of the next round's.

A region sends two fresh public keys; sealed shares of its mask key and of its own mask's seed; its
masked update; and for each region one share, of the seed if that update arrived and else of the
mask key, never both. One that drops out before its update arrives is left out, and the others'
shares remove its pairwise masks. One that drops out later still counts.
"""

import hashlib
from typing import Annotated

from pydantic import Field

from fedpriv.core.arrays import Floats
from fedpriv.core.files import digest
from fedpriv.core.settings.base import Count
from fedpriv.strategies.aggregation.secure.primitives import ENCRYPTED_SHARE_BYTES, SECRET_BYTES
from fedpriv.strategies.messages import Request, Wire

Bytes32 = Annotated[bytes, Field(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]
EncryptedShare = Annotated[
    bytes, Field(min_length=ENCRYPTED_SHARE_BYTES, max_length=ENCRYPTED_SHARE_BYTES)
]


class Session(Wire):
    """One attempt at one round. Every key depends on all of it, so regions that were told
    different weights or thresholds cannot open each other's shares."""

    run_id: str
    round: Count
    attempt: str
    weights: dict[str, Count]  # of every region that the round asks
    threshold: Count

    @property
    def id(self) -> str:
        return digest(self.to_dict())

    @property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(sorted(self.weights))}

    def mask_context(self, model: Floats, request: Request) -> list[str]:
        """Masks cancel only between regions that trained the same model on the same scale. A server
        could otherwise silence all but one: Pasquini et al., "Eluding Secure Aggregation in
        Federated Learning via Model Inconsistency"."""
        terms = digest(request.query.common_terms())
        return [self.id, hashlib.sha256(model.tobytes()).hexdigest(), terms]


class PublicKeys(Wire):
    encryption: Bytes32
    mask: Bytes32


class Step(Wire):
    round: Count
    session: str  # its id


class ShareStep(Step):
    public: dict[str, PublicKeys]  # of all that advertised


class MaskStep(Step):
    encrypted_shares: dict[str, EncryptedShare]  # for this region, by sender


class UnmaskStep(Step):
    survivors: tuple[str, ...]  # whose masked updates arrived


class Steps(Wire):
    advertise: Session | None = None
    share: ShareStep | None = None
    mask: MaskStep | None = None
    unmask: UnmaskStep | None = None


class Revealed(Wire):
    """Shares by their secret's owner. No owner is in both."""

    seeds: dict[str, Bytes32]  # of the survivors' own masks
    mask_keys: dict[str, Bytes32]  # of those that dropped out


class Answers(Wire):
    """The answer to `mask` travels beside this, as an array."""

    public: PublicKeys | None = None
    encrypted_shares: dict[str, EncryptedShare] | None = None  # by receiver
    revealed: Revealed | None = None
