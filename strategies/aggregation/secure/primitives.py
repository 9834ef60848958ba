"""Keys, masks, secret shares and their encryption, each a thin layer on a library's primitive.

A `context` says what a derived key is for. Keys of different contexts are unrelated.
"""

import secrets
from collections.abc import Mapping

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedpriv.core.files import digest
from fedpriv.core.view import Words
from fedpriv.privacy.randomness import KeyedStream
from fedpriv.strategies.messages import BadMessage

SECRET_BYTES = 32
_NONCE_BYTES, _TAG_BYTES = 12, 16
ENCRYPTED_SHARE_BYTES = _NONCE_BYTES + 2 * SECRET_BYTES + _TAG_BYTES  # it holds two shares
_BLOCKS = (slice(0, 16), slice(16, 32))  # Shamir's field holds 16 bytes


def new_secret() -> bytes:
    """Never seeded, in a simulation either: masks cancel exactly, so runs repeat all the same."""
    return secrets.token_bytes(SECRET_BYTES)


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def agree(secret: bytes, peers: Mapping[str, bytes]) -> dict[str, bytes]:
    """The secret in common with the owner of each public key."""
    own = X25519PrivateKey.from_private_bytes(secret)
    try:
        return {
            name: own.exchange(X25519PublicKey.from_public_bytes(public))
            for name, public in peers.items()
        }
    except ValueError as error:
        raise BadMessage("a public key that is not one") from error


def mask(secret: bytes, context: object, size: int) -> Words:
    return keystream(secret, _label(["mask", context]), size)


def keystream(secret: bytes, label: bytes, size: int) -> Words:
    return KeyedStream(derive(secret, label)).words(size)


def pair_masks(
    name: str, secret: bytes, peers: Mapping[str, bytes], context: object, size: int
) -> Words:
    """What `name` adds for `peers`. Each of them adds the opposite for `name`."""
    total = np.zeros(size, np.uint64)
    for peer, common in agree(secret, peers).items():
        if name < peer:
            total += mask(common, context, size)
        else:
            total -= mask(common, context, size)
    return total


def split(secret: bytes, threshold: int, holders: int) -> list[bytes]:
    """A share for each position. Fewer than `threshold` of them tell nothing."""
    low, high = (Shamir.split(threshold, holders, secret[block], False) for block in _BLOCKS)
    return [first + second for (_, first), (_, second) in zip(low, high, strict=True)]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """From shares by their holder's position, counted from 0."""
    return b"".join(
        Shamir.combine([(at + 1, share[block]) for at, share in shares.items()], False)
        for block in _BLOCKS
    )


def seal(common: bytes, context: object, content: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + _cipher(common, context).encrypt(nonce, content, None)


def unseal(common: bytes, context: object, sealed: bytes) -> bytes:
    try:
        return _cipher(common, context).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except InvalidTag as error:
        raise BadMessage("shares that were changed, or meant for another session") from error


def _cipher(common: bytes, context: object) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(derive(common, _label(["box", context])))


def _label(context: object) -> bytes:
    return digest(["fedpriv secure aggregation 1", context]).encode()


def derive(secret: bytes, label: bytes) -> bytes:
    return HKDF(SHA256(), SECRET_BYTES, salt=None, info=label).derive(secret)
