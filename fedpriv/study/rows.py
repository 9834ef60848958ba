"""The records of a study on one machine, kept in its private folder as they were when it began."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedpriv.core import files
from fedpriv.core.arrays import Bools, Ints
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.columns import as_targets, columns_of, find_feature, predicting
from fedpriv.datasets.division import StableDraws, kept_rows
from fedpriv.datasets.drafting.private import undrafted
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.records import Records, select_records
from fedpriv.datasets.schema import Schema
from fedpriv.datasets.table import Table
from fedpriv.datasets.wording import counted
from fedpriv.datasets.writing import Writing
from fedpriv.study.folder import StudyFolder

_ROWS, _SOURCE, FORMAT = "private/rows.safetensors", "private/source.json", 1
_OPTIONAL = ("person_keys", "weight", "groups")


def read(frame: pd.DataFrame | None, dataset: DatasetSettings, schema: Schema | None) -> Table:
    """Read a table so that no row decides how another is read. `schema` is a declared one."""
    source = dataset.path if frame is None else frame
    assert source is not None
    return read_table(source, dataset, schema=schema or undrafted(None), strict=True)


def stamps(source: str | None) -> list[list[object]]:
    """Return the name, size and time of each file of a table. They change when it is saved."""
    if source is None:
        return []
    path = Path(source)
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    if not path.exists():
        found = sorted(map(Path, glob.glob(source)))  # noqa: PTH207 (the pattern is absolute)
    return [[str(each), each.stat().st_size, each.stat().st_mtime_ns] for each in found]


def save(study: StudyFolder, records: Records, source: list[list[object]]) -> list[str]:
    """Keep the records that are within their person's cap. Return what their owner should know."""
    kept, notices = _capped(records), list(records.notices)
    if left_out := len(records.y) - len(kept.y):
        most = counted(study.schema.rows_per_person)
        notices.append(
            f"Each person keeps at most {most}, in one region: {counted(left_out)} left out."
        )
    tensors = {f"values/{at}": _compact(values) for at, values in enumerate(kept.values)}
    tensors |= {"y": _compact(kept.y), "region": _compact(kept.region)}
    tensors |= {key: each for key in _OPTIONAL if (each := getattr(kept, key)) is not None}
    spellings: list[str] = []
    if kept.home is not None:
        tensors["home"], spellings = kept.home.codes, kept.home.categories.tolist()
    writing = (kept.writing or Writing()).to_dict()
    notes = {"format": FORMAT, "names": kept.names, "spellings": spellings, "writing": writing}
    files.make_folder(study.path / "private", 0o700)
    files.write_tensors(study.path / _ROWS, tensors, notes, private=True)
    files.write_json(study.path / _SOURCE, {"files": source}, private=True)
    return [each for each in notices if "regions are simulated" not in each]


def load(study: StudyFolder) -> Records:
    """Return the study's records, unless its file has other rows by now."""
    records = as_kept(study)
    _require_unchanged(study, records)
    return records


def as_kept(study: StudyFolder) -> Records:
    """Return the records that the study's answers are about, whatever has become of its file."""
    tensors = files.TensorFile(study.path / _ROWS)
    files.require_format(study.path / _ROWS, tensors.notes, FORMAT)
    return _unpacked(study.schema, tensors)


def for_training(records: Records, target: str) -> Records:
    """Return the records that have a value of this column, with that as their target."""
    before = records.encoding.schema
    if (schema := predicting(before, target)) == before:
        return records
    values = columns_of(records, slice(None), records.names, records.region).values
    feature = find_feature(before, target)
    y, known = as_targets(values[feature.name], feature, schema.target)
    features = [values[each.name] for each in schema.features]
    return _taken(replace(records, encoding=Encoding(schema), values=features, y=y), known)


def _capped(records: Records) -> Records:
    if not records.encoding.schema.person:
        return records
    return _taken(records, kept_rows(records, StableDraws.of(records, seed=0)))


def _taken(records: Records, which: Ints | Bools) -> Records:
    arrays = {key: getattr(records, key) for key in ("y", "source", "person", "region", "home")}
    arrays |= {key: getattr(records, key) for key in _OPTIONAL}
    taken: dict[str, Any] = {
        key: None if each is None else each[which] for key, each in arrays.items()
    }
    return replace(records, values=[each[which] for each in records.values], **taken)


def _compact(values: np.ndarray) -> np.ndarray:
    """Return the values in the smallest type that holds every one of them exactly."""
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        return narrow if ((narrow == values) | np.isnan(values)).all() else values
    low, high = values.min(initial=0), values.max(initial=0)
    for kind in (np.int8, np.int16):
        if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max:
            return values.astype(kind, copy=False)
    return values


class _StoredValues(Sequence[np.ndarray]):
    """The features' values. Each is restored on its first use: most questions use few columns."""

    def __init__(self, tensors: files.TensorFile, count: int) -> None:
        self._tensors, self._count = tensors, count
        self._restored: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: int) -> np.ndarray:  # type: ignore[override]  # no slices
        at = range(self._count)[position]
        if at not in self._restored:
            stored = self._tensors[f"values/{at}"]
            as_read = np.float64 if stored.dtype.kind == "f" else np.int16
            self._restored[at] = stored.astype(as_read, copy=False)
        return self._restored[at]


def _unpacked(schema: Schema, tensors: files.TensorFile) -> Records:
    keys, weight, groups, home = map(tensors.get, (*_OPTIONAL, "home"))
    notes, y = tensors.notes, tensors["y"]
    rows = np.arange(len(y))
    return Records(
        encoding=Encoding(schema),
        values=_StoredValues(tensors, len(schema.features)),
        y=y.astype(np.int64) if schema.optional_target else np.zeros(len(y), np.int64),
        source=rows,
        person=rows if keys is None else pd.factorize(keys)[0],
        person_keys=keys,
        region=tensors["region"].astype(np.int16),
        names=tuple(notes["names"]),
        notices=(),
        weight=weight,
        groups=groups,
        home=None if home is None else pd.Categorical(notes["spellings"])[home],
        writing=Writing.from_dict(notes["writing"]),
    )


def _require_unchanged(study: StudyFolder, records: Records) -> None:
    """A file that was only saved again, or moved away, has not changed."""
    dataset = study.declared.dataset
    now = stamps(dataset.path)
    if not now or now == files.read_json(study.path / _SOURCE)["files"]:
        return
    try:
        table = read(None, dataset, study.schema if dataset.schema_file else None)
        same = _digest(_capped(select_records(table, study.schema, quiet=True))) == _digest(records)
    except FedprivError:
        same = False
    if not same:
        raise FedprivError(
            f"The rows of {dataset.path} have changed since the study {study.path} began, so new "
            "answers would not describe that file.",
            "Nothing was spent. To go on with the rows as they were, which the study has kept, "
            "move the file away or put the old one back. For the new rows, create a new study: "
            "people who are in both then bear the ε of both.",
        )
    files.write_json(study.path / _SOURCE, {"files": now}, private=True)


def _digest(records: Records) -> int:
    """Return a hash of the records, whatever their order."""
    return int(StableDraws.of(records, seed=0).row_keys.sum())
