"""Bytes as text, where a stray byte spoils nothing but itself."""

import codecs
import re

from fedpriv.core.errors import FedprivError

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
