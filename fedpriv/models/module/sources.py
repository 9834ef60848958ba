"""Which users' code may run. A name in a stored run or in a request permits nothing by itself."""

import contextlib
import os
import pkgutil
import re
from collections.abc import Callable, Iterator

from fedpriv.core.errors import FedprivError

# A torch module, or a class or function that makes one. Or the import path of any of these.
Source = Callable[..., object] | str

PERMITTED = "FEDPRIV_MODULES"  # import paths, with commas. An engine's processes inherit it.

_IMPORT_PATH = re.compile(r"\w+(\.\w+)*[:.]\w+(\.\w+)*")
_given: dict[str, Source] = {}
_served: set[str] = set()
_settings_are_stored = False


def name_of(source: Source) -> str:
    """Return what a run stores in place of the code."""
    if isinstance(source, str):
        return source
    named = source if hasattr(source, "__qualname__") else type(source)
    return f"{named.__module__}:{named.__qualname__}"


@contextlib.contextmanager
def given(path: str | None, source: Source | None) -> Iterator[None]:
    """Let `source` stand for `path` within the block. Two classes may have had the same name."""
    if path is None or source is None:
        yield
        return
    before, _given[path] = _given.get(path), source
    try:
        yield
    finally:
        _given.pop(path, None)
        _given.update({} if before is None else {path: before})


def is_object(path: str) -> bool:
    """Whether the code was handed over in Python, so that no other process can have it."""
    return callable(_given.get(path))


def permit_chosen(path: str | None) -> None:
    """Permit the path in a new run's settings, which the user wrote."""
    if path and not (_settings_are_stored or path in _given or path in _permitted()):
        _require_import_path(path)
        os.environ[PERMITTED] = ",".join([*_permitted(), path])


@contextlib.contextmanager
def stored_settings() -> Iterator[None]:
    """Within the block, new runs get their settings from a file that anyone may have written."""
    global _settings_are_stored
    before, _settings_are_stored = _settings_are_stored, True
    try:
        yield
    finally:
        _settings_are_stored = before


def serve(path: str) -> None:
    """Permit a path that a node's policy names. Its weights come from a server."""
    _served.add(path)


def is_served(path: str) -> bool:
    return path in _served


def resolve(path: str) -> Callable[..., object]:
    """Return the code that `path` names, and import it only if someone has asked for that."""
    if callable(source := _given.get(path, path)):
        return source
    _require_import_path(source)
    if path not in {*_given, *_served, *_permitted()}:
        raise FedprivError(
            f"This model is the module {path}, and fedpriv imports no code unasked.",
            f"If you trust that code, set {PERMITTED}={path}, "
            "or in Python pass it to `open_run` as `module`.",
        )
    try:
        found: object = pkgutil.resolve_name(source)
    except Exception as error:
        raise FedprivError(
            f"Cannot import {source}: {error!r}.",
            "Install its package, or add its folder to PYTHONPATH.",
        ) from error
    if not callable(found):
        raise FedprivError(
            f"{source} is not a class or a function.", "Name one that makes a torch.nn.Module."
        )
    return found


def _permitted() -> list[str]:
    return os.environ.get(PERMITTED, "").replace(",", " ").split()


def _require_import_path(path: str) -> None:
    if not _IMPORT_PATH.fullmatch(path):
        raise FedprivError(
            f"{path!r} is not an import path.",
            "Write one as package.file:Class. In Python, `open_run` takes the class as `module`.",
        )
