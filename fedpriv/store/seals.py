"""A seal names a ledger's newest entry, in a way that no copy or backup can reproduce.

Each seal is written with a new, empty file, its stamp, and records that file's inode and time of
change. The kernel sets both, and `cp`, `tar` and `rsync` cannot. The earlier stamp is deleted, so
whatever puts an earlier seal back has to make its stamp anew.
"""

import secrets
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fedpriv.core import files
from fedpriv.core.settings.base import Frozen, Natural, stored_when_set

FORMAT = 2  # format 1 has `entries` and `chain` alone

# A line of a ledger: its number, time, purpose, Rényi order and cost, and the hash chain up to it.
Entry = tuple[int, str, str, int, float, str]


class Stamp(Frozen):
    token: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    inode: int
    changed_ns: int


class Seal(Frozen):
    format: int = FORMAT
    entries: Natural
    chain: str
    holder: str | None = None  # names the one copy of the ledger that may spend
    packed_in: str | None = stored_when_set()  # the folder that the ledger is about to leave
    stamp: Stamp | None = None
    # The seal that is kept apart from the ledger has every entry, each as JSON. It is the witness.
    lines: tuple[str, ...] = stored_when_set(())


def read_seal(path: Path) -> Seal:
    return Seal.from_dict(files.read_versioned(path, FORMAT))


def write_seal(path: Path, seal: Seal) -> None:
    """Stamp and write it. A crash at any point leaves the old seal or the new one, each stamped."""
    token = secrets.token_hex(8)
    files.write_atomically(_stamp_file(path, token), b"", private=True)
    files.write_json(path, seal.replace(stamp=_stamp(path, token)).to_dict(), private=True)
    for other in path.parent.glob(f"{path.stem}.*.stamp"):
        if other != _stamp_file(path, token):
            other.unlink()


def is_original(path: Path, seal: Seal) -> bool:
    """Whether the seal is the one that was last written at `path`, and not a copy of any."""
    if seal.stamp is None or not _stamp_file(path, seal.stamp.token).exists():
        return False
    return _stamp(path, seal.stamp.token) == seal.stamp


def _stamp_file(path: Path, token: str) -> Path:
    return path.with_suffix(f".{token}.stamp")


def _stamp(path: Path, token: str) -> Stamp:
    status = _stamp_file(path, token).stat()
    return Stamp(token=token, inode=status.st_ino, changed_ns=status.st_ctime_ns)
