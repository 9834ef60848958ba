"""What a region knows of a run and the server does not: its own updates, and the CKKS key."""

from pathlib import Path

from fedpriv.core import files
from fedpriv.core.arrays import Floats
from fedpriv.store.run import SavedRun

FORMAT = 1


def region_folder(run: SavedRun, name: str) -> Path:
    # By position: a region's name is the user's text, and no part of a path.
    return run.path / "private" / f"region-{run.manifest.names.index(name)}"


def key_file(run: SavedRun) -> Path:
    return run.path / "private" / "ckks.key"


def save_update(folder: Path, run_id: str, round_number: int, update: Floats) -> None:
    notes = {"format": FORMAT, "run": run_id, "round": round_number}
    path = _update_file(folder, round_number)
    files.write_tensors(path, {"update": update}, notes, private=True, durable=False)


def load_update(run: SavedRun, name: str, round_number: int) -> Floats | None:
    """None if this copy of the run is not that region's."""
    folder = region_folder(run, name)
    if not folder.exists():
        return None
    path = _update_file(folder, round_number)
    tensors, notes = files.read_tensors(path)
    files.require_format(path, notes, FORMAT)
    if (notes.get("run"), notes.get("round")) != (run.manifest.id, round_number):
        raise files.damaged(path)
    return tensors["update"]


def _update_file(folder: Path, round_number: int) -> Path:
    return folder / f"update-{round_number:04d}.safetensors"
