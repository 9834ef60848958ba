"""What a reader is given: a file's bytes, unpacked within the limits, and the public options.

When bytes become text, what each means depends on its own line, and never on another.
"""

import codecs
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

import pyarrow as pa
from xopen import xopen

from fedpriv.core.errors import FedprivError, on_os_error
from fedpriv.core.settings.dataset import DatasetSettings, Dialect
from fedpriv.datasets import limits
from fedpriv.datasets.schema import Category, Schema, fold
from fedpriv.datasets.wording import listed

SAMPLE_ROWS = 200
SAVE_AS = "Save the table as CSV, Excel, SPSS, Stata, SAS or Parquet."
XPORT = b"HEADER RECORD*"  # how a SAS transport file starts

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
    rb"(?s)[^\r\n]{99}\x00.{157}ustar[\x00 ]": "tar",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|table|\?xml)": "HTML or XML",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"': "JSON",
}
SUFFIXES = {
    "text": (".csv", ".tsv", ".txt", ".tab", ".psv"),
    "Excel": (".xlsx", ".xlsm", ".xls"),
    "SPSS": (".sav", ".zsav"),
    "Stata": (".dta",),
    "SAS": (".sas7bdat", ".xpt"),
    "Parquet": (".parquet", ".pq"),
}
# Small files may pack as well as they like.
_ALWAYS_UNPACKED = 2**27

SET_ENCODING = "Save it as UTF-8, or name its encoding, as in dataset.encoding=cp1251."
OR_WESTERN = "fedpriv-windows-1252"  # an error handler, for `bytes.decode`
_REST_OF_LINE = re.compile(rb"[^\r\n]*")


@dataclass(frozen=True)
class Source:
    path: Path
    kind: str  # a key of SUFFIXES
    data: bytes

    def parsing(self) -> AbstractContextManager[None]:
        return explaining(self.path, f"{self.kind} file")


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
    with (
        on_os_error(f"Cannot read {path}", "Check its permissions."),
        path.open("rb") as named,
        # Opened by its descriptor, so that the content tells the compression and the name does not.
        open(named.fileno(), "rb", closefd=False) as file,
    ):
        data = _read_within_limits(file, path)
    if not data.removeprefix(b"\xef\xbb\xbf")[: limits.LINE_BYTES.most].strip():
        raise FedprivError(f"{path} is empty.", "Export the table again.")
    kind = _kind(data)
    if kind not in SUFFIXES:
        raise FedprivError(f"{path} holds {kind} data, which fedpriv does not read.", SAVE_AS)
    if (claimed := named_kind(path)) not in (None, kind):
        suffix = SUFFIXES[kind][-1 if data.startswith((b"\xd0", XPORT)) else 0]
        held = "holds no such data" if kind == "text" else f"holds {kind} data"
        raise FedprivError(
            f"{path} is named like {claimed} data, but {held}.",
            f"If it is {kind}, rename it to end in {suffix}; otherwise export it again.",
        )
    return Source(path, kind, data)


def _kind(data: bytes) -> str:
    head = data[:512]
    return next((kind for start, kind in _SIGNATURES.items() if re.match(start, head)), "text")


def _unzipped(file: IO[bytes], path: Path) -> IO[bytes]:
    """Return the one table in a zip archive, or the archive itself if it is a workbook."""
    archive = zipfile.ZipFile(file)
    check_unpacked(path, sum(member.file_size for member in archive.infolist()))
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


def _read_within_limits(file: io.BufferedReader, path: Path) -> bytes:
    content = io.BytesIO()
    with explaining(path, "compressed file"):
        is_zip = file.peek().startswith(b"PK\x03\x04")
        stream = _unzipped(file, path) if is_zip else xopen(file, "rb", threads=0)
        while chunk := stream.read(limits.LINE_BYTES.most + 1):
            is_header = not content.tell() and _kind(chunk) == "text"
            if is_header and b"\n" not in chunk and b"\r" not in chunk:
                limits.LINE_BYTES.check(len(chunk), path)
            content.write(chunk)
            check_unpacked(path, content.tell(), packed=file.tell())
    return content.getvalue()


def check_unpacked(path: Path, size: int, packed: int = 0) -> None:
    limits.BYTES.check(size, path)
    if size > _ALWAYS_UNPACKED:
        limits.EXPANSION.check(size // (packed or path.stat().st_size), path)


@contextmanager
def explaining(path: Path, what: str) -> Iterator[None]:
    """Explain whatever a library raises on a damaged file: they share no error type."""
    try:
        with warnings.catch_warnings(action="ignore"):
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
class ReadOptions:
    """What a reader is told before it opens a file. All of it is public."""

    dialect: Dialect
    schema: Schema | None = None
    strict: bool = False  # no record may decide how another is read
    keep_blank: bool = False  # a blank row is a record, as when each needs its prediction
    trained: Dialect = field(default_factory=Dialect)  # a run's: it holds where the file fits it

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the file must have. A node's may lack the region."""
        if not (schema := self.schema):
            return []
        rules = (schema.optional_target, schema.person, schema.weight, *schema.keep_rows)
        names = [rule.column for rule in rules if rule and rule.column]
        return names + [part.name for part in (*schema.features, *schema.groups)]

    @cached_property
    def needed(self) -> set[str]:
        """`columns`, folded."""
        return set(map(fold, self.columns))

    @property
    def drafting(self) -> bool:
        """Whether the schema names the target alone, as it does before a private draft."""
        return self.schema is not None and not self.schema.features

    @property
    def settings(self) -> DatasetSettings:
        """The settings that name columns, if the dialect came with them."""
        return self.dialect if isinstance(self.dialect, DatasetSettings) else DatasetSettings()

    @property
    def by_person(self) -> bool:
        return bool(self.settings.person or (self.schema and self.schema.person))

    @cached_property
    def used(self) -> set[str]:
        """`needed`, the region, and the columns to which the settings give a role."""
        region, given = self.schema.region if self.schema else None, self.settings
        names = (region.column if region else None, given.region, given.person, given.weight)
        return self.needed | {fold(name) for name in (*names, *given.groups) if name}

    def uses(self, name: str) -> bool:
        """Whether a column is used. Until a schema lists the features, any may be."""
        if self.schema and not self.drafting:
            return fold(name) in self.used
        return fold(name) not in self.mentioned - self.used

    @cached_property
    def mentioned(self) -> set[str]:
        """`used`, and the columns that are left out by name."""
        dropped = (*(self.schema.dropped if self.schema else ()), *self.settings.drop)
        return self.used | set(map(fold, dropped))

    @cached_property
    def answers(self) -> set[str]:
        """The folded values that the schema lists for the target or a category."""
        if not (schema := self.schema):
            return set()
        target = schema.optional_target
        lists = [target.classes, *(target.groups or {}).values()] if target else []
        described = (*schema.features, *schema.groups)
        lists += [part.categories for part in described if isinstance(part, Category)]
        return {fold(value) for values in lists for value in values}

    @property
    def sample_rows(self) -> int:
        """How many rows to search for the header."""
        return SAMPLE_ROWS + (self.dialect.header_row or 0)


def _as_western(error: UnicodeError) -> tuple[str, int]:
    """Read the rest of a line that is not UTF-8 as Windows-1252. Otherwise, mark the gap."""
    assert isinstance(error, UnicodeDecodeError)
    rest = _REST_OF_LINE.match(error.object, error.start)
    if error.encoding == "utf-8" and rest:
        return rest[0].decode("cp1252", "replace"), rest.end()
    return "\ufffd", error.end


codecs.register_error(OR_WESTERN, _as_western)


def codec(name: str) -> str:
    """Return Python's name for an encoding. Files declare theirs as iconv does: WINDOWS-874."""
    for spelling in (name, re.sub(r"(?i)^windows", "cp", name).replace("-", "")):
        with suppress(LookupError, ValueError):
            b"\0\0\0\0".decode(spelling, OR_WESTERN)
            return codecs.lookup(spelling).name
    fix = "Give a name such as utf-8 or cp1250."
    raise FedprivError(f"dataset.encoding cannot be {name!r}.", fix)


def is_valid(data: bytes, encoding: str) -> bool:
    """Whether `data` decodes without the help of `OR_WESTERN`."""
    if codec(encoding) == "utf-8":  # Arrow checks it without making a copy
        with suppress(pa.ArrowInvalid):
            ends = pa.array([0, len(data)], pa.int64()).buffers()[1]
            pa.LargeStringArray.from_buffers(1, ends, pa.py_buffer(data)).validate(full=True)
            return True
        return False
    with suppress(UnicodeError):
        data.decode(encoding)
        return True
    return False


def stray_notice(subject: object, encoding: str, *, refuse: bool) -> str:
    """Return the notice of bytes that are not in `encoding`, or `refuse` them."""
    cause = f"Some of the text in {subject} is not {encoding}"
    if refuse:
        raise FedprivError(f"{cause}.", SET_ENCODING)
    instead = "Windows-1252" if codec(encoding) == "utf-8" else "\ufffd"
    return f"{cause}, and is read as {instead}. If that is wrong, set dataset.encoding."
