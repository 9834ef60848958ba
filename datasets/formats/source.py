"""What a reader is given: a file's bytes, unpacked within the limits, and the public request."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import Dialect
from fedpriv.datasets import limits
from fedpriv.datasets.schema import Category, Schema, fold
from fedpriv.datasets.wording import listed

SAVE_AS = "Save the table as CSV, Excel, SPSS, Stata or Parquet."

_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_SIGNATURES = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "Excel",
    rb"\$FL[23]": "SPSS",
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": "Stata",
    rb"PAR1[\x00-\x1f]": "Parquet",
    rb"%PDF-": "PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "image",
    rb"SQLite format 3": "SQLite",
    rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "SAS",
    rb"(?s).{99}\x00.{157}ustar[\x00 ]": "tar",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|table|\?xml)": "HTML or XML",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON",
}
SUFFIXES = {
    "text": (".csv", ".tsv", ".txt", ".tab", ".psv"),
    "Excel": (".xlsx", ".xlsm", ".xls"),
    "SPSS": (".sav", ".zsav"),
    "Stata": (".dta",),
    "Parquet": (".parquet", ".pq"),
}
# Small files may pack as well as they like.
_ALWAYS_UNPACKED = 2**27


@dataclass(frozen=True)
class Source:
    path: Path
    kind: str  # a key of SUFFIXES
    data: bytes

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Explain whatever a library raises on a damaged file: they share no error type."""
        with _explaining(self.path, f"{self.kind} file"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield

    def check_unpacked(self, size: int) -> None:
        _check_unpacked(self.path, size)


def plain_name(path: Path) -> Path:
    """The name without the suffix of its compression."""
    return path.with_suffix("") if path.suffix.lower() in _PACKED_SUFFIXES else path


def named_kind(path: Path) -> str | None:
    suffix = plain_name(path).suffix.lower()
    return next((kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes), None)


def open_source(path: Path) -> Source:
    if not path.is_file():
        problem = "is not an ordinary file" if path.exists() else "does not exist"
        raise FedprivError(f"{path} {problem}.", "Check the path.")
    limits.BYTES.check(path.stat().st_size, path)
    try:
        with path.open("rb") as file, _explaining(path, "compressed file"):
            data = _read_within_limits(file, path)
    except OSError as error:
        raise FedprivError(
            f"Cannot read {path}: {error.strerror}.", "Check its permissions."
        ) from error
    if not data.removeprefix(b"\xef\xbb\xbf")[: limits.LINE_BYTES.most].strip():
        raise FedprivError(f"{path} is empty.", "Export the table again.")
    kind = _kind(data)
    if kind not in SUFFIXES:
        raise FedprivError(f"{path} holds {kind} data, which fedpriv does not read.", SAVE_AS)
    if (named := named_kind(path)) not in (None, kind):
        suffix = ".xls" if data.startswith(b"\xd0") else SUFFIXES[kind][0]
        held = "holds no such data" if kind == "text" else f"holds {kind} data"
        raise FedprivError(
            f"{path} is named like {named} data, but {held}.",
            f"If it is {kind}, rename it to end in {suffix}; otherwise export it again.",
        )
    return Source(path, kind, data)


def _kind(data: bytes) -> str:
    head = data[:512]
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, head)), "text")


def _unpacked(file: IO[bytes], path: Path) -> Any:
    head = file.read(16)
    file.seek(0)
    for start, unpack in _PACKED.items():
        if re.match(start, head):
            return unpack(file)
    if not head.startswith(b"PK\x03\x04"):
        return file
    archive = zipfile.ZipFile(file)
    _check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if "[Content_Types].xml" in names:
        file.seek(0)
        return file
    if "mimetype" in names:
        raise FedprivError(f"{path} is an OpenDocument file, which fedpriv does not read.", SAVE_AS)
    if len(names) != 1:
        raise FedprivError(
            f"{path} holds {len(names)} files ({listed(names)}).",
            "Unpack it, and give the table or the folder of regions' tables.",
        )
    return archive.open(names[0])


def _read_within_limits(file: IO[bytes], path: Path) -> bytes:
    stream, content = _unpacked(file, path), io.BytesIO()
    is_text = None
    while chunk := stream.read(limits.LINE_BYTES.most + 1):
        is_text = _kind(chunk) == "text" if is_text is None else is_text
        if is_text and b"\n" not in chunk and b"\r" not in chunk:
            limits.LINE_BYTES.check(len(chunk), path)
        content.write(chunk)
        _check_unpacked(path, content.tell(), packed=file.tell())
    return content.getvalue()


def _check_unpacked(path: Path, size: int, packed: int = 0) -> None:
    limits.BYTES.check(size, path)
    if size > _ALWAYS_UNPACKED:
        limits.EXPANSION.check(size // (packed or path.stat().st_size), path)


@contextmanager
def _explaining(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (FedprivError, MemoryError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:120].rstrip(".") or type(error).__name__
        raise FedprivError(
            f"{path} is cut short, damaged or locked: it is no whole {what} ({detail}).",
            "Copy or export it again, without a password.",
        ) from error


@dataclass(frozen=True)
class Request:
    dialect: Dialect
    schema: Schema | None = None
    strict: bool = False  # no record may decide how another is read

    @cached_property
    def needed(self) -> set[str]:
        """The folded names of the columns that the file must have. A node's may lack the region."""
        if not (schema := self.schema):
            return set()
        rules = (schema.target, schema.person, *schema.keep_rows)
        names = [rule.column for rule in rules if rule] + [part.name for part in schema.features]
        return set(map(fold, names))

    @cached_property
    def used(self) -> set[str]:
        """`needed`, and the region."""
        region = self.schema.region if self.schema else None
        return self.needed | ({fold(region.column)} if region else set())

    @cached_property
    def mentioned(self) -> set[str]:
        """`used`, and the columns that the schema leaves out by name."""
        return self.used | set(map(fold, self.schema.dropped if self.schema else ()))

    @cached_property
    def answers(self) -> set[str]:
        """The folded values that the schema lists for the target or a category."""
        if not (schema := self.schema):
            return set()
        lists = [schema.target.classes, *(schema.target.groups or {}).values()]
        lists += [part.categories for part in schema.features if isinstance(part, Category)]
        return {fold(value) for values in lists for value in values}

    def wants_number(self, name: str) -> bool:
        features = self.schema.features if self.schema else ()
        return any(part.kind == "number" and fold(part.name) == fold(name) for part in features)


WESTERN = "Windows-1252"
SET_ENCODING = "Save it as UTF-8, or name its encoding, as in dataset.encoding=cp1251."
_STRAYS = {0xDC00 + byte: bytes([byte]).decode(WESTERN, "replace") for byte in range(128, 256)}


def codec(name: str) -> str:
    """Python's name for a text encoding. Files declare theirs as iconv does: BIG-5, WINDOWS-874."""
    for spelling in (name, re.sub(r"(?i)^windows", "cp", name).replace("-", "")):
        try:
            b"\0\0\0\0".decode(spelling, "replace")
        except (LookupError, ValueError):
            continue
        return codecs.lookup(spelling).name
    raise FedprivError(
        f"dataset.encoding cannot be {name!r}.", "Give a name such as utf-8 or cp1250."
    )


def decode_leniently(data: bytes, encoding: str) -> str:
    """The text. A byte that is not UTF-8 is Windows-1252; in other encodings it becomes U+FFFD."""
    if codec(encoding) == "utf-8":
        return data.decode("utf-8", "surrogateescape").translate(_STRAYS)
    return data.decode(encoding, "replace")


def stray_notice(encoding: str) -> str:
    instead = WESTERN if codec(encoding) == "utf-8" else "\ufffd"
    return (
        f"Warning: some of the text is not {encoding}, and those bytes are read as {instead}. "
        "If that is wrong, name the encoding, as in dataset.encoding=cp1251."
    )
