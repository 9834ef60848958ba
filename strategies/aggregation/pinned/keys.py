"""A region's long-lived key with the keys that it has pinned, and the masks that they give."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedpriv.core.files import digest
from fedpriv.core.view import Words
from fedpriv.privacy.randomness import KeyedStream, Stream
from fedpriv.strategies.aggregation.secure import primitives

_DIGEST_DIGITS = 32


@dataclass(frozen=True, eq=False)
class PinnedKeys:
    name: str
    secret: bytes = field(repr=False)
    members: Mapping[str, bytes]  # each region's public key, its own among them

    @cached_property
    def digest(self) -> str:
        """What the regions compare. It is too long for anyone to find two rosters that share it."""
        listed = sorted((name, key.hex()) for name, key in self.members.items())
        return digest(["fedpriv roster 1", listed])[:_DIGEST_DIGITS]

    def masks(self, roster: Iterable[str], context: str, size: int) -> Words:
        """Return what this region adds. Over the whole roster, and in one context, they cancel."""
        total, places = np.zeros(size, np.uint64), self._places
        for peer in roster:
            if peer != self.name:
                # The pair is named, as several public keys can give one secret. A colluder who
                # showed a twin of another's key would make two of a victim's masks cancel.
                pair = sorted((places[self.name], places[peer]))
                label = f"fedpriv pinned mask 1 {context} {pair}".encode()
                mask = primitives.keystream(self._in_common[peer], label, size)
                (np.add if self.name < peer else np.subtract)(total, mask, out=total)
        return total

    def dither(self, context: str) -> Stream:
        """Return draws that this region alone knows, and that repeat when the context does."""
        label = f"fedpriv pinned dither 1 {context}".encode()
        return KeyedStream(primitives.derive(self.secret, label))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(sorted(self.members))}

    @cached_property
    def _in_common(self) -> dict[str, bytes]:
        return primitives.agree(self.secret, self.members)
