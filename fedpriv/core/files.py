"""Whole-or-nothing writes, reads that explain a damaged file, and locks between processes."""

import contextlib
import csv
import errno
import fcntl
import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fedpriv.core.errors import FedprivError, on_os_error

Json = dict[str, Any]
Tensors = dict[str, NDArray[Any]]

_RESTORE = "Restore it from a copy, or train again into a new folder."


def write_atomically(
    path: Path, data: bytes, *, private: bool = False, durable: bool = True
) -> None:
    """Leave `path` either as it was or complete. A private file is its owner's alone.

    Unless it is `durable`, a power cut may lose it: that is for what no guarantee rests on.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    mode = 0o600 if private else 0o666
    fix = "Check the folder's permissions and free space, then try again."
    with on_os_error(f"Cannot write {path}", fix):
        make_folder(path.parent)
        try:
            with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            partial.replace(path)
            if durable:
                _sync_folder(path.parent)
        finally:
            partial.unlink(missing_ok=True)


def make_folder(path: Path, mode: int = 0o777) -> None:
    """Create a folder and its parents so that they outlast a power cut."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        _sync_folder(path.parent)


def state_folder() -> Path:
    """Return the user's folder for records that must outlive any one run, table or kit."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "fedpriv"


def _sync_folder(path: Path) -> None:
    """Until then a rename can be lost, and with it the record of a release that did happen."""
    # A drop folder may be written but not opened, and some network shares cannot sync one.
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise


def write_json(path: Path, content: Mapping[str, Any], *, private: bool = False) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    write_atomically(path, text.encode(), private=private)


def read_json(path: Path) -> Json:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error
    if not isinstance(content, dict):
        raise damaged(path)
    return content


def read_versioned(path: Path, supported: int) -> Json:
    content = read_json(path)
    require_format(path, content, supported)
    return content


def with_checksum(content: Json) -> Json:
    """Return `content` under a checksum of its values, which survives other spacing."""
    plain = json.loads(json.dumps(content))
    plain.pop("sha256", None)
    return {**plain, "sha256": digest(plain)}


def is_intact(content: Json) -> bool:
    return bool(content.get("sha256") == with_checksum(content)["sha256"])


def write_tensors(path: Path, tensors: Tensors, notes: Json, **how: bool) -> None:
    """Write a safetensors file whose header carries `notes` and a checksum."""
    # safetensors stores an array's buffer as it lies, whatever its strides.
    tensors = {name: t if t.flags.c_contiguous else t.copy() for name, t in tensors.items()}
    text = json.dumps(notes, allow_nan=False)
    header = {"notes": text, "sha256": _checksum(tensors, text)}
    write_atomically(path, safetensors.numpy.save(tensors, header), **how)


def read_tensors(path: Path) -> tuple[Tensors, Json]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise _unreadable(path, error) from error
    if header.get("sha256") != _checksum(tensors, header.get("notes", "")):
        raise damaged(path)
    return tensors, json.loads(header["notes"])


class TensorFile(Mapping[str, NDArray[Any]]):
    """As `read_tensors`, but it keeps no tensor: each is read again when it is asked for."""

    def __init__(self, path: Path) -> None:
        try:
            self._file = safetensors.safe_open(path, "numpy", backend="pread")
            self._names, header = set(self._file.keys()), self._file.metadata() or {}
            checksum = _checksum(self, header.get("notes", ""))
        except (OSError, safetensors.SafetensorError) as error:
            raise _unreadable(path, error) from error
        if header.get("sha256") != checksum:
            raise damaged(path)
        self.notes: Json = json.loads(header["notes"])

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._names:
            raise KeyError(name)
        tensor: NDArray[Any] = self._file.get_tensor(name)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, private: bool = False
) -> None:
    """Write a CSV file in which no text can become a spreadsheet formula."""
    write_atomically(path, csv_text(header, rows).encode(), private=private)


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(inert_cell, header))
    writer.writerows(map(inert_cell, row) for row in rows)
    return text.getvalue()


def inert_cell(cell: object) -> object:
    if isinstance(cell, str) and (
        cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    ):
        return "'" + cell
    return cell


def require_format(path: Path, content: Json, supported: int) -> None:
    found = content.get("format")
    if not isinstance(found, int) or found < 1:
        raise damaged(path)
    if found > supported:
        raise FedprivError(
            f"{path} has format {found}, and this fedpriv reads up to format {supported}.",
            "Upgrade fedpriv.",
        )


def digest(content: object) -> str:
    """A stable fingerprint of JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def damaged(path: Path) -> FedprivError:
    return FedprivError(f"{path} is damaged, or was edited.", _RESTORE)


def _unreadable(path: Path, error: Exception) -> FedprivError:
    if isinstance(error, FileNotFoundError):
        return FedprivError(f"{path} is missing.", _RESTORE)
    if isinstance(error, PermissionError):
        return FedprivError(f"You may not read {path}.", "Run this as the file's owner.")
    return damaged(path)


def _checksum(tensors: Mapping[str, NDArray[Any]], notes: str) -> str:
    checksum = hashlib.sha256(notes.encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        checksum.update(f"{name}{tensor.shape}".encode())
        checksum.update(tensor.ravel().data)
    return checksum.hexdigest()


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Without `wait`, raises BlockingIOError while another holds the lock."""
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
