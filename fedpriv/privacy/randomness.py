"""Where batches and noise come from: a seed for simulation, the operating system for real runs."""

import hashlib
import json
import math
import secrets
from typing import Protocol

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from fedpriv.core import kernels
from fedpriv.core.arrays import Doubles, Floats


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

    # A single floating-point draw lands on a sparse set of values, from which an observer can
    # tell noise from signal. A sum of draws has no such gaps: Holohan and Braghin, "Secure Random
    # Sampling in Differential Privacy".
    _SUMMED_DRAWS = 4

    def __init__(self) -> None:
        cipher = Cipher(algorithms.ChaCha20(secrets.token_bytes(32), bytes(16)), mode=None)
        self._keystream = cipher.encryptor()

    def uniform(self, count: int) -> Doubles:
        words = np.frombuffer(self._keystream.update(bytes(8 * count)), np.uint64)
        return ((words >> np.uint64(11)) + 1.0) * 2.0**-53

    def normal(self, count: int) -> Floats:
        # One half of each Box-Muller pair: the two halves together give the uniforms away.
        radius, angle = self.uniform(2 * self._SUMMED_DRAWS * count).reshape(2, -1, count)
        draws = np.sqrt(-2.0 * np.log(radius)) * np.cos(2.0 * math.pi * angle)
        noise: Floats = (draws.sum(axis=0) / math.sqrt(self._SUMMED_DRAWS)).astype(np.float32)
        return noise
