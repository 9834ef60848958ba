"""Models encrypted with CKKS, through TenSEAL. Adding them takes no key of any kind.

Each round's sum is made of fresh ciphertexts and nothing is ever multiplied, so neither depth nor
error grows with the rounds.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedpriv.core import files
from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.errors import on_os_error

FORMAT = 1
# A sum wraps silently from 2**19, half of the 60-bit modulus over the scale. Weights that add up
# to at most 1 keep it under the limit that each region applies to its own values.
LIMIT = 2.0**18
# Decrypted values are rounded to this, far above the scheme's error. An exact decryption and its
# ciphertext would give the key away: Li and Micciancio, "On the Security of Homomorphic Encryption
# on Approximate Numbers".
RESOLUTION = 2.0**-22

_DEGREE, _MODULI, _SCALE = 4096, [60, 49], 2.0**40  # 109 bits: SEAL's bound for 128-bit security
_SLOTS = _DEGREE // 2

Ciphertexts = tuple[bytes, ...]


class BadCiphertext(Exception):
    """Not the encryption of a model of this size, under these parameters and this key."""


@dataclass(frozen=True)
class EncryptedModel:
    """Divided by `weight`, the decrypted values are the model."""

    ciphertexts: Ciphertexts
    weight: float
    key_id: str


@dataclass(frozen=True)
class Key:
    """The secret key that all regions share."""

    id: str
    context: Any

    def encrypt(self, values: Doubles) -> Ciphertexts:
        import tenseal

        if not (np.abs(values) <= LIMIT).all():
            raise ValueError("CKKS would wrap around")
        return tuple(
            tenseal.ckks_vector(self.context, values[start : start + _SLOTS].tolist()).serialize()
            for start in range(0, len(values), _SLOTS)
        )

    def decrypt(self, model: EncryptedModel, size: int) -> Floats:
        parts = [vector.decrypt() for vector in _load(self.context, model.ciphertexts, size)]
        values = np.concatenate(parts) / model.weight
        # Another key, or a changed ciphertext, gives values of about a hundred times the limit.
        if not (np.abs(values) <= 1.001 * LIMIT).all():
            raise BadCiphertext
        opened: Floats = (np.rint(values / RESOLUTION) * RESOLUTION).astype(np.float32)
        return opened


def create_key(path: Path) -> None:
    """Write a new key to `path`, for its owner alone. A key that is there already stays."""
    if path.exists():
        return
    secret = _new_context().serialize(
        save_secret_key=True, save_galois_keys=False, save_relin_keys=False
    )
    with (
        on_os_error(f"Cannot write {path}", "Check that its folder exists and is yours."),
        contextlib.suppress(FileExistsError),
        tempfile.TemporaryDirectory(dir=path.parent) as scratch,
    ):
        draft, tensors = Path(scratch) / "key", {"context": np.frombuffer(secret, np.uint8)}
        files.write_tensors(draft, tensors, {"format": FORMAT}, private=True)
        os.link(draft, path)  # unlike a rename, it fails if another process came first


def load_key(path: Path) -> Key:
    tensors, notes = files.read_tensors(path)
    files.require_format(path, notes, FORMAT)
    if "context" not in tensors:
        raise files.damaged(path)
    return _parse_key(tensors["context"].tobytes())


def check(ciphertexts: Ciphertexts, size: int) -> None:
    _load(_keyless_context(), ciphertexts, size)


def add(summands: Sequence[Ciphertexts], size: int) -> Ciphertexts:
    context = _keyless_context()
    total = _load(context, summands[0], size)
    for summand in summands[1:]:
        for part, other in zip(total, _load(context, summand, size), strict=True):
            part.add_(other)
    return tuple(part.serialize() for part in total)


def _load(context: Any, ciphertexts: Ciphertexts, size: int) -> list[Any]:
    import tenseal

    try:
        vectors = [tenseal.ckks_vector_from(context, each) for each in ciphertexts]
    except (ValueError, RuntimeError, TypeError) as error:
        raise BadCiphertext from error
    found = [
        (vector.size(), [(part.size(), part.scale) for part in vector.ciphertext()])
        for vector in vectors
    ]
    if found != [(min(_SLOTS, size - start), [(2, _SCALE)]) for start in range(0, size, _SLOTS)]:
        raise BadCiphertext
    return vectors


def _new_context() -> Any:
    import tenseal

    context = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS, _DEGREE, coeff_mod_bit_sizes=_MODULI, n_threads=1
    )
    context.global_scale = _SCALE
    return context


@cache
def _keyless_context() -> Any:
    """TenSEAL makes keys with every context. These belong to nobody, and are dropped."""
    import tenseal

    parameters = _new_context().serialize(
        save_public_key=False, save_galois_keys=False, save_relin_keys=False
    )
    return tenseal.context_from(parameters, n_threads=1)


@lru_cache(maxsize=1)
def _parse_key(secret: bytes) -> Key:
    import tenseal

    return Key(hashlib.sha256(secret).hexdigest()[:16], tenseal.context_from(secret, n_threads=1))
