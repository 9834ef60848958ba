"""A region's own model: fitted to its rows without noise, and so never released."""

from pathlib import Path
from typing import Literal

from fedpriv.core.errors import FedprivError

Way = Literal["shared", "refined", "alone"]  # the three models among which a region chooses
SUFFIX = ".own"  # of its file


def is_own_model(path: Path) -> bool:
    return path.suffix == SUFFIX and not path.is_dir()


def refuse_own_model(path: Path) -> None:
    """Refuse a region's own model, where something is to be written for others."""
    if is_own_model(path):
        raise FedprivError(
            f"{path} is a region's own model. No ε covers it, so it stays in the region.",
            "Name the run or the study that it was refined from.",
        )
