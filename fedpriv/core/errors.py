"""Errors that a user can act on. The command line prints them without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from pathlib import Path


class FedprivError(Exception):
    """Something the user can put right: says what happened, then what to do.

    Args:
        cause: What happened.
        fix: What to do about it.

    Example:
        >>> try:
        ...     fedpriv.train(settings={"train.round": 3})
        ... except fedpriv.FedprivError as error:
        ...     print(error.fix)
        Did you mean train.rounds?
    """

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


class RunStopped(FedprivError):
    """Training stopped early. Finished rounds are saved and the run can be resumed."""


def did_you_mean(typed: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return a fix that names the likeliest of `known`, or `otherwise` if none is close."""
    close = difflib.get_close_matches(typed, list(known), n=1)
    return f"Did you mean {close[0]}?" if close else otherwise


@contextlib.contextmanager
def on_os_error(failure: str, fix: str) -> Iterator[None]:
    """Turn an OSError into the `failure`, followed by the system's reason for it."""
    try:
        yield
    except OSError as error:
        raise FedprivError(f"{failure}: {error.strerror}.", fix) from error


def require_new(path: Path, option: str | None = None) -> None:
    if path.exists() or path.is_symlink():
        fix = f"Give {option} another name." if option else "Give another name."
        raise FedprivError(f"{path} exists, and fedpriv overwrites nothing.", fix)
