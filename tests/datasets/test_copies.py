"""Oversampled tables get a warning, and tables whose rows are equal by chance do not."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sample_tables import inspected, loaded, shared, staff, written

from fedpriv.cli.main import main
from fedpriv.datasets import bundled
from fedpriv.datasets.load import load_region
from fedpriv.datasets.records import copies_notice


def warned(notices):
    return any("exact copies" in text and "does not cover a person" in text for text in notices)


def warns(frame):
    """The last column is the class."""
    columns = [pd.factorize(series)[0] for _, series in frame.items()]
    return warned(copies_notice(columns, columns[-1:]))


def balanced(frame):
    y = frame.iloc[:, -1]
    most, fewest = y.value_counts().iloc[[0, -1]]
    rare = frame[y == y.value_counts().index[-1]]
    return pd.concat([frame, rare.sample(most - fewest, replace=True, random_state=0)])


@cache
def real(name):
    return pd.read_csv(shared(name) if "." in name else bundled.table_path(name))


@pytest.mark.parametrize(
    "name",
    [
        "opinion",
        "adult",
        "wages",
        "opinion_ces2015.csv.xz",
        pytest.param("payroll_opm_fy2009.csv.xz", marks=pytest.mark.drill),
    ],
)
def test_real_tables_are_warned_about_only_once_oversampled(name):
    frame = real(name)
    assert frame.duplicated().any()
    assert not warns(frame)
    part = frame.sample(10_000, random_state=0)
    assert warns(pd.concat([part, part]))
    assert warns(balanced(part))


@pytest.mark.parametrize("seed", range(3))
def test_independent_people_in_narrow_tables_get_no_warning(seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        trait = rng.normal(size=int(10 ** rng.uniform(2, 3.7)))
        cuts = (np.sort(rng.normal(size=rng.choice([1, 2, 5]))) for _ in range(rng.integers(1, 9)))
        frame = pd.DataFrame(
            {i: np.digitize(trait + rng.normal(size=len(trait)), c) for i, c in enumerate(cuts)}
        )
        dummies = pd.get_dummies(frame, columns=list(frame))
        assert not any(warns(each.assign(y=trait > 1)) for each in (frame, dummies))


def test_a_repeated_table_is_noticed_even_where_every_row_has_equals():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (2000, 4)))
    assert not warns(frame)
    assert warns(pd.concat([frame] * 3))


def test_a_tiny_class_that_was_resampled_is_noticed():
    assert warns(balanced(staff().assign(quit=np.arange(300) < 7)))


def test_the_warning_comes_wherever_a_table_is_read(capsys):
    frame = staff().assign(quit=lambda f: np.where(f.age > 55, "yes", "no"))
    schema = loaded(frame).schema
    path = str(written(schema.model_dump_json(), "schema.yaml"))
    for table, expected in ((frame, False), (balanced(frame), True)):
        table.to_csv("t.csv", index=False)
        told = []
        load_region("t.csv", schema, "North", 0, 0.3, notify=told.append)
        assert main(["inspect", "t.csv", f"dataset.schema={path}"]) == 0
        heard = (
            loaded(table).notices,
            loaded(table.assign(row=range(len(table)))).notices,
            loaded("t.csv", schema=path).notices,
            inspected("t.csv")[0].notices,
            capsys.readouterr().out.splitlines(),
            told,
        )
        assert list(map(warned, heard)) == [expected] * len(heard)


def test_copies_under_a_persons_cap_get_no_warning():
    frame = pd.concat([staff().assign(who=range(300))] * 2)
    assert warned(loaded(frame).notices)
    assert not warned(loaded(frame, person="who").notices)


@pytest.mark.parametrize("salaries", [4, 300, 100_000])
def test_a_part_of_a_long_table_tells_oversampling_from_chance(salaries):
    rng, rows = np.random.default_rng(0), 600_000
    columns = [rng.integers(size, size=rows, dtype=np.int32) for size in (7, 8, 20, 48, 30, 30)]
    salary, rare = rng.integers(salaries, size=rows) * 100.0, rng.random(rows) < 0.01
    columns += [salary, rare.astype(np.int64)]
    assert not copies_notice(columns, columns[-1:])
    which = rng.permutation(np.append(np.arange(rows), rng.choice(np.flatnonzero(rare), 50_000)))
    columns = [column[which] for column in columns]
    (notice,) = copies_notice(columns, columns[-1:])
    copies = pd.DataFrame(dict(enumerate(columns))).duplicated().sum()
    assert f"{copies:,} of 650,000 rows are exact copies" in notice
