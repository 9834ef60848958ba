"""The figures and tables that belong to one experiment, beyond those of every sweep."""

import contextlib
import importlib
from types import ModuleType
from typing import Any

from fedpriv.core.errors import FedprivError
from fedpriv.report.disclosure import hidden_in
from fedpriv.report.toolkit.page import Section
from fedpriv.report.toolkit.table import ReportTable
from fedpriv.runs.sweeps.sweep import Sweep

# Each names a module here, which has `charts(sweep)` and may have `tables` and `remarks`.
_TITLES = {
    "frontier": "Leakage against the loss of accuracy",
    "reconstruction": "What stops reconstruction",
    "offices": "What sharing the noise gains",
    "paper": "The paper's study",
    "regions": "What each region gains",
}
_OF_ANY_TARGET = {"regions"}  # the others compare accuracies


def section(sweep: Sweep) -> Section:
    if (module := _module(sweep)) is None:
        return Section("")
    title = _TITLES[str(sweep.experiment)]
    try:
        judged = sweep if sweep.experiment in _OF_ANY_TARGET else sweep.judged_by("accuracy")
        charts, found = module.charts(judged), tables(sweep)
    except FedprivError as error:  # the user's own settings took the experiment out of shape
        return Section(title, notes=[str(error)])
    short, long = ([each for each in found if each.is_long == fold] for fold in (False, True))
    return Section(title, charts=charts, tables=short, folded=long)


def tables(sweep: Sweep) -> list[ReportTable]:
    return _optional(sweep, "tables")


def remarks(sweep: Sweep) -> list[str]:
    """Return the experiment's answer, for the verdict."""
    return _optional(sweep, "remarks")


def _optional(sweep: Sweep, part: str) -> list[Any]:
    module = _module(sweep)
    with contextlib.suppress(FedprivError):  # `section` says why
        return list(getattr(module, part)(sweep)) if hasattr(module, part) else []
    return []


def _module(sweep: Sweep) -> ModuleType | None:
    if sweep.experiment not in _TITLES or not sweep.finished():
        return None
    if any(hidden_in(each.summary).total for each in sweep.finished()):
        return None  # each experiment compares the runs' scores
    lacks_accuracy = any(each.summary.utility.accuracy is None for each in sweep.finished())
    if lacks_accuracy and sweep.experiment not in _OF_ANY_TARGET:
        return None
    return importlib.import_module(f"{__name__}.{sweep.experiment}")
