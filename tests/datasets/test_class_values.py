"""From Python, predictions compare equal to the target's own column."""

import numpy as np
import pandas as pd
import pytest
from sample_tables import loaded, written

import fedpriv
from fedpriv.cli.main import main
from fedpriv.core.settings.dataset import DatasetSettings
from fedpriv.datasets.drafting.draft import draft_schema
from fedpriv.datasets.formats.frames import from_frame
from fedpriv.datasets.writing import class_values, values_to_keep

QUICK = {"trainer": "fused", "attacks": [], "mechanism": "none", "train.rounds": 3}


def table(values):
    which = np.arange(200) % len(values)
    return pd.DataFrame({"x": np.array(list("abc"))[which], "y": pd.Series(values).array[which]})


@pytest.mark.parametrize(
    ("values", "implied"),
    [
        ([0, 1], True),
        ([-1, 2, 10], True),
        ([1.0, 2.0], True),
        ([0.5, 1.0], True),
        ([False, True], True),
        (pd.array([3, 4], "Int64"), True),
        (pd.array([True, False], "boolean"), True),
        (pd.Categorical([2, 1]), True),
        (pd.Categorical(["b", "a"]), True),
        (["010", "120"], True),
        (["1.1", "1.10"], False),
        (["1", "2", "3+"], True),
        (np.array([0.5, 0.25], np.float32), True),
        (["1", "2"], False),
        (pd.Categorical(["1", "2"]), False),
        (["True", "False"], False),
        (["1.0", "2.0"], False),
    ],
)
def test_each_class_is_the_columns_own_value(values, implied):
    frame = table(values)
    read = from_frame(frame)
    target = draft_schema(read, DatasetSettings(target="y")).schema.target
    kept = values_to_keep(target, read)
    assert bool(kept) != implied
    own = set(frame.y.tolist())
    for rows in (frame, frame[["x"]], frame[:1], frame.assign(y=None)):
        assert set(class_values(target, rows, from_frame(rows), kept)) == own
    # A run that kept nothing has the frame's column to go by.
    assert set(class_values(target, frame, read)) == own


@pytest.mark.parametrize(("values", "kept"), [([1, 2], ()), (["1", "2"], ("1", "2"))])
def test_a_file_with_types_says_whether_digits_are_text(values, kept):
    table(values).to_parquet("t.parquet")
    assert loaded("t.parquet", target="y", region=None).class_values == kept


@pytest.mark.parametrize("values", [[0, 1], ["1", "2"], [False, True]])
def test_predictions_equal_the_column_and_the_csv_keeps_the_labels(values, capsys):
    frame = table(values).set_axis(range(400, 0, -2))
    fedpriv.train(frame, target="y", out="run", settings=QUICK | {"dataset.regions": 2})
    for rows in (frame, frame[["x"]]):
        predicted = fedpriv.open_run("run").predict(rows).prediction
        assert (predicted == frame.y).all()
        assert predicted.dtype == frame.y.dtype
    capsys.readouterr()
    assert main(["predict", "run", str(written("x,z\na,1\nb,2\n"))]) == 0
    labels = [line.split(",")[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert labels == [str(value).lower() for value in values]
