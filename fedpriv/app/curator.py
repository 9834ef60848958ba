"""Shared noise where one machine holds every region's rows: one exact draw serves the whole sum.

The sum is all that leaves such a machine, and its noise is OpenDP's discrete Gaussian. That noise
is then split among the regions, so that an attack on a region's view sees what it would on real
nodes. Each region gets a normal draw, and an equal part of what those draws lack of the total.
This is how independent shares are distributed once their sum is known.
"""

import secrets
from dataclasses import dataclass
from math import ceil, sqrt
from pathlib import Path

import numpy as np

from fedpriv.core import files
from fedpriv.core.arrays import Ints
from fedpriv.privacy.randomness import KeyedStream, SecureStream, discrete_gaussian
from fedpriv.store.run import SavedRun

FILE, FORMAT = "noise.safetensors", 1


@dataclass(frozen=True)
class SharedDraw:
    """The noise of one hidden sum. It is stored, for regions in other processes or after a stop."""

    folder: Path  # the run's private one
    question: str  # a digest of all that the sum's regions are told alike
    regions: int

    def share(self, place: int, count: int, scale: float) -> Ints:
        """Return the share of the region at that place in the sum. It has that scale."""
        keys, rest = self._drawn(count, scale)
        return _normal(keys[place], count, scale) + (rest + place) // self.regions

    def _drawn(self, count: int, scale: float) -> tuple[list[str], Ints]:
        """Return each region's key for its normal draw, and what is left of the total."""
        path, asked = self.folder / FILE, [self.question, self.regions, count, scale]
        with files.locked(path.with_suffix(".lock"), wait=True):
            if path.exists():
                tensors, notes = files.read_tensors(path)
                files.require_format(path, notes, FORMAT)
                if notes["asked"] == asked:
                    return notes["keys"], tensors["rest"]
            keys = [secrets.token_bytes(32).hex() for _ in range(self.regions)]
            # OpenDP is a little faster at a whole scale.
            rest = discrete_gaussian(SecureStream(), count, ceil(scale * sqrt(self.regions)))
            for key in keys:
                rest -= _normal(key, count, scale)
            notes = {"format": FORMAT, "asked": asked, "keys": keys}
            files.write_tensors(path, {"rest": rest}, notes, private=True)
            return keys, rest


def forget(run: SavedRun) -> None:
    """Delete the stored noise once the rounds are saved. With it, the last sum would be exact."""
    (run.path / "private" / FILE).unlink(missing_ok=True)


def _normal(key: str, count: int, scale: float) -> Ints:
    draws = KeyedStream(bytes.fromhex(key)).normal(count).astype(np.float64)
    return np.rint(scale * draws).astype(np.int64)
