"""Made-up tables, and short ways to read them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.dataset import DatasetSettings, Dialect
from fedpriv.datasets.conform import feature_values
from fedpriv.datasets.drafting.describe import describe
from fedpriv.datasets.formats.files import read_table
from fedpriv.datasets.load import load, load_table

SHARED = Path(__file__).parent.parent.parent / "shared" / "data"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not part of the project, and is not beside it")
    return SHARED / name


def staff(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 66, rows)
    return pd.DataFrame(
        {
            "region": rng.choice(["North", "South", "Île"], rows, p=[0.5, 0.3, 0.2]),
            "unit": rng.choice(["Crédit", "Sales, retail", 'The "lab"', None], rows),
            "age": age,
            "salary": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(10, 1, rows).round(2)),
            "hired": pd.Timestamp("2010-01-01") + pd.to_timedelta(rng.integers(0, 4000, rows), "D"),
            "zip": rng.choice(["01234", "90210", "00501"], rows),
            "quit": np.where(age + rng.normal(0, 8, rows) > 45, "yes", "no"),
        }
    )


def settings(**more):
    return DatasetSettings(**{"name": "table", "target": "quit", "region": "region", **more})


def loaded(source, seed=0, **more):
    if isinstance(source, pd.DataFrame):
        return load_table(source, settings(**more), seed)
    return load(settings(path=str(source), **more), seed)


def encoded(encoding, frame):
    return encoding.expand(feature_values(read_table(frame), encoding)[0])


def written(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def inspected(path, **dialect):
    """The description, and its columns by name."""
    found = describe(read_table(path, Dialect(**dialect)))
    return found, {column["name"]: column for column in found.columns}


def refusal(action, *arguments, **more):
    with pytest.raises(FedprivError) as caught:
        action(*arguments, **more)
    return str(caught.value)
