"""Where batches and noise come from: a seed for simulation, the operating system for real runs."""

import hashlib
import json
import math
import secrets
from collections.abc import Callable
from typing import Protocol

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms
from numpy.typing import NDArray

from fedpriv.core import kernels
from fedpriv.core.arrays import Doubles, Floats, Ints

_DRAWN_TOGETHER = 8  # by the compiled transform


class Stream(Protocol):
    def uniform(self, count: int) -> Doubles:
        """Independent draws from (0, 1]."""

    def normal(self, count: int) -> Floats:
        """Independent standard normal draws."""


def seeded_generator(*labels: int | str) -> np.random.Generator:
    """The same labels give the same generator, and any others an unrelated one."""
    key = hashlib.sha256(json.dumps(labels).encode()).digest()
    return np.random.Generator(np.random.SFC64(int.from_bytes(key)))


class SeededStream:
    """Repeatable, so it protects nobody from whoever knows the seed. For simulation only."""

    def __init__(self, *labels: int | str) -> None:
        self._generator = seeded_generator(*labels)

    def uniform(self, count: int) -> Doubles:
        return 1.0 - self._generator.random(count)

    def normal(self, count: int) -> Floats:
        # Box-Muller in vector instructions. NumPy's own sampler takes three times as long, and
        # torch's keeps only 32 bits of a seed, so that thousands of streams would collide.
        draws = self._generator.bit_generator.random_raw((count + 1) // 2).view(np.float32)
        (kernels.to_normal if kernels.available else _box_muller)(draws)
        return draws[:count]

    def doubles(self, count: int) -> Doubles:
        """Standard normal draws in double precision."""
        return self._generator.standard_normal(count)


def _box_muller(words: Floats) -> None:
    """Turn random bits into normal draws in place. The first half gives the radii."""
    radius, angle = words.view(np.int32).astype(np.float32).reshape(2, -1)
    np.abs(radius, out=radius)
    radius += np.float32(0.5)
    radius *= np.float32(2.0**-31)
    np.log(radius, out=radius)
    radius *= np.float32(-2.0)
    np.sqrt(radius, out=radius)
    angle *= np.float32(math.pi / 2**31)
    pairs = words.reshape(2, -1)
    np.cos(angle, out=pairs[0])
    np.sin(angle, out=pairs[1])
    pairs *= radius


class SecureStream:
    """ChaCha20 under a fresh key from the operating system. It takes no seed."""

    def __init__(self) -> None:
        self._keystream = _chacha20(secrets.token_bytes(32))

    def uniform(self, count: int) -> Doubles:
        return ((self.words(count) >> np.uint64(11)) + 1.0) * 2.0**-53

    def normal(self, count: int) -> Floats:
        """Return draws that were made in double precision, and then rounded to single.

        A draw at its full precision lands on a sparse set of values, from which an observer can
        tell noise from signal: Holohan and Braghin, "Secure Random Sampling in Differential
        Privacy". Here 128 random bits are rounded to two values of 24, which leaves no such gaps.
        """
        words = self.words(-(-count // _DRAWN_TOGETHER) * _DRAWN_TOGETHER)
        draws = np.empty(len(words), np.float32)
        transform = kernels.to_fine_normal if kernels.available else _box_muller_in_doubles
        transform(words.view(np.int64), draws)
        return draws[:count]

    def words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._keystream.update(bytes(8 * count)), "<u8")


def _chacha20(key: bytes) -> CipherContext:
    return Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()


def _box_muller_in_doubles(words: Ints, draws: Floats) -> None:
    """Fill `draws` from as many random words. The first half gives the radii."""
    radius, angle = ((words.view(np.uint64) + 0.5) * 2.0**-64).reshape(2, -1)
    radius, angle = np.sqrt(-2.0 * np.log(radius)), 2 * math.pi * angle
    draws[:] = np.concatenate([np.cos(angle) * radius, np.sin(angle) * radius])


class KeyedStream(SecureStream):
    """Draws that repeat for one secret key, and that nobody can foresee without it."""

    def __init__(self, key: bytes) -> None:
        self._keystream = _chacha20(key)


class DealtStream(SecureStream):
    """The secure stream of a region whose share of the noise is dealt to it, once.

    Args:
        deal: Returns the share, given the number of values and the share's scale.
    """

    def __init__(self, deal: Callable[[int, float], Ints]) -> None:
        super().__init__()
        self._deal: Callable[[int, float], Ints] | None = deal

    def share(self, count: int, scale: float) -> Ints:
        deal, self._deal = self._deal, None
        if deal is None:
            raise RuntimeError("A second sum would get the same noise as the first.")
        return deal(count, scale)


def discrete_gaussian(stream: Stream, count: int, scale: float) -> Ints:
    """Return draws from the discrete Gaussian: OpenDP's exact ones, unless the stream is seeded.

    A seeded stream rounds normal draws, whose variance is larger by a twelfth of a step squared.
    """
    if isinstance(stream, SeededStream) or scale == 0:
        draws = stream.doubles(count) if isinstance(stream, SeededStream) else np.zeros(count)
        return np.rint(scale * draws).astype(np.int64)
    if isinstance(stream, DealtStream):
        return stream.share(count, scale)
    # Not opendp.prelude, which imports scikit-learn.
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    sampler = make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T="f64"), scale)
    # OpenDP checks a list value by value, which takes a third as long again as the draws.
    return np.array(sampler(np.zeros(count, np.int64)), np.int64)
