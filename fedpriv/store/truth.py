"""A simulation's ground truth: each region's rows. Scorers read it; attacks may not import it."""

from pathlib import Path

import numpy as np

from fedpriv.core.errors import FedprivError
from fedpriv.core.files import Tensors, make_folder
from fedpriv.core.rows import RegionRows, Rows
from fedpriv.datasets.region_input import with_region_inputs
from fedpriv.store.run import SavedRun

_PARTS = ("train", "test", "shadow")
_OPTIONAL = ("weight", "groups", "person")


def private_folder(run: SavedRun) -> Path:
    """Where anything that shows a person's data goes. Nothing in it is meant for sharing."""
    folder = run.path / "private"
    make_folder(folder, 0o700)
    return folder


def save_region(run: SavedRun, region: RegionRows, fingerprint: str | None = None) -> None:
    private_folder(run)
    tensors = {
        f"{part}/{key}": array
        for part in _PARTS
        for key, array in _pack(getattr(region, part)).items()
    }
    run.write_tensors(_file(run, region.name), tensors, {"fingerprint": fingerprint})


def known_regions(run: SavedRun) -> list[str]:
    """The regions whose rows this copy of the run holds: in a simulation, all of them."""
    if run.manifest.origin == "simulation" and (run.path / "private").exists():
        return run.recipe.names
    return [name for name in run.recipe.names if (run.path / _file(run, name)).exists()]


def load_region(run: SavedRun, name: str) -> RegionRows:
    """Return a region's rows as the run's model takes them."""
    tensors, _ = run.read_tensors(_file(run, name))
    train, test, shadow = (_unpack(tensors, part) for part in _PARTS)
    recipe = run.manifest.recipe
    regions = recipe.architecture.regions if recipe else None
    return with_region_inputs(RegionRows(name, train, test, shadow), regions)


def exact_sizes(run: SavedRun) -> tuple[str, dict[str, list[int]]] | None:
    """Return the table's fingerprint, and each region's training, test and shadow rows.

    None if this copy of the run has no records, or if run.json holds those figures itself.
    """
    if run.manifest.origin != "simulation" or run.manifest.test_rows or not known_regions(run):
        return None
    sizes = {}
    for name in run.recipe.names:
        tensors, notes = run.read_tensors(_file(run, name))
        sizes[name] = [len(tensors[f"{part}/y"]) for part in _PARTS]
    return notes["fingerprint"], sizes


def require_records(run: SavedRun) -> None:
    if not known_regions(run):
        raise FedprivError(
            f"{run.path} holds no records to check the result against.",
            "Use the copy of the run that has its private/ folder. "
            "After a deployment, a region attacks the run on its own machine.",
        )


def load_regions(run: SavedRun) -> list[RegionRows]:
    require_records(run)
    return [load_region(run, name) for name in known_regions(run)]


def _file(run: SavedRun, name: str) -> str:
    # By position: a region's name is the user's text, and no part of a path.
    return f"private/rows-{run.manifest.names.index(name)}.safetensors"


def _pack(rows: Rows) -> Tensors:
    """One-hot columns take one bit a cell."""
    ones = rows.x == 1
    binary = (ones | (rows.x == 0)).all(axis=0)
    return {
        "binary": binary,
        "bits": np.packbits(ones[:, binary], axis=1),
        "numbers": rows.x[:, ~binary],
        "y": rows.y,
        "source": rows.source,
    } | {key: each for key in _OPTIONAL if (each := getattr(rows, key)) is not None}


def _unpack(tensors: Tensors, part: str) -> Rows:
    binary, bits, numbers, y, source = (
        tensors[f"{part}/{key}"] for key in ("binary", "bits", "numbers", "y", "source")
    )
    x = np.empty((len(y), len(binary)), np.float32)
    x[:, binary] = np.unpackbits(bits, axis=1, count=binary.sum())
    x[:, ~binary] = numbers
    return Rows(x, y, source, *(tensors.get(f"{part}/{key}") for key in _OPTIONAL))
