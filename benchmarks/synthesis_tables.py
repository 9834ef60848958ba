"""The tables that the generators are compared on, with every column as a few whole numbers.

All generators get the same bins, which are taken as public. A number has at most 16 of them.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

ADULT = Path(__file__).parent.parent / "datasets" / "bundled" / "adult.csv.xz"
NIST_TEN = [
    "SEX",
    "MSP",
    "RAC1P",
    "OWN_RENT",
    "PINCP_DECILE",
    "EDU",
    "AGEP",
    "HOUSING_TYPE",
    "DVET",
    "DEYE",
]
NIST_MORE = ["PUMA", "HISP", "NOC", "NPF", "INDP_CAT", "DREM", "DPHY", "DEAR"]
BINS = 16


@dataclass(frozen=True)
class Coded:
    names: list[str]
    sizes: list[int]
    codes: np.ndarray  # what a generator learns from
    tested: np.ndarray  # the real rows that a model is scored on
    regions: np.ndarray
    target: str
    positive: int  # the target's value that the model predicts


def binned(column):
    """Number the values. A number with many values gets bins of about equal counts."""
    if column.dtype.kind in "if" and column.nunique() > 2 * BINS:
        above = column[column > column.min()]
        edges = np.unique(above.quantile(np.arange(BINS - 1) / (BINS - 1)))
        column = pd.Series(np.searchsorted(edges, column, side="right")).where(column.notna())
    return pd.factorize(column, sort=True, use_na_sentinel=False)[0]


def coded(frame, regions, target, held_out):
    codes = np.column_stack([binned(frame[name]) for name in frame]).astype(np.int16)
    tested = np.random.default_rng(0).random(len(frame)) < held_out
    names, sizes = list(frame), (codes.max(axis=0) + 1).tolist()
    scored = codes[tested] if held_out else codes
    return Coded(names, sizes, codes[~tested], scored, regions[~tested], target, 1)


def nist(path, columns):
    """NIST scores against all the rows, so none is held out. The model predicts who owns a home."""
    frame = pd.read_csv(path, dtype=str)
    frame["AGEP"] = frame["AGEP"].astype(int) // 5
    return coded(frame[columns], pd.factorize(frame["PUMA"])[0], "OWN_RENT", 0)


def adult():
    frame = pd.read_csv(ADULT)
    return coded(frame, np.arange(len(frame)) % 7, "income", 0.2)


def payroll(path):
    frame = pd.read_csv(path)
    return coded(frame, pd.factorize(frame["region"])[0], "quit", 0.2)


def tables(data):
    """Return each table by its name. `data` is the folder with NIST's file and the payroll."""
    survey = data / "nist" / "national2019.csv.xz"
    return {
        "nist10": nist(survey, NIST_TEN),
        "nist18": nist(survey, NIST_TEN + NIST_MORE),
        "adult": adult(),
        "payroll": payroll(data / "payroll_opm_fy2009.csv.xz"),
    }
