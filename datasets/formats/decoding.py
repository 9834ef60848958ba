"""From bytes to text. What a byte means depends on its own line, and never on another."""

import codecs
import re
from contextlib import suppress

from fedpriv.core.errors import FedprivError

SET_ENCODING = "Save it as UTF-8, or name its encoding, as in dataset.encoding=cp1251."
OR_WESTERN = "fedpriv-windows-1252"  # an error handler, for `bytes.decode`
_REST_OF_LINE = re.compile(rb"[^\r\n]*")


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
