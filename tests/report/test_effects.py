"""Effects in a reader's words: planted ones, and those of a model of dates."""

import datetime
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import small_run

from fedpriv.cli.main import main
from fedpriv.core.result import Estimate
from fedpriv.models.explanation.labels import range_labels, reading_order
from fedpriv.models.explanation.result import Explanation
from fedpriv.report.effects import section as effects
from fedpriv.report.effects.shown import Shown
from fedpriv.report.run import figures, usefulness
from fedpriv.report.toolkit import style
from fedpriv.runs.results import GroupScores, Utility

AGES = ["Less than 20", "20 to 24", "25 to 64", "65 or more"]


def planted(labels, values, shares=None, model="additive", **more):
    feature = {
        **{"name": "job", "kind": "category", "importance": 0.1, "labels": labels, "ranges": ()},
        **{"shares": shares or [1 / len(labels)] * len(labels), "effects": [values]},
        "margins": None,
    }
    usual = {"outcomes": ["pay"], "unit": "log-odds", "interactions": 0, "method": ""}
    return Explanation.from_dict({**usual, "model": model, "features": [feature], **more})


def drawn(found):
    """The first figure's caption, and the names of its rows."""
    with style.styled():
        chart = effects.section(found).charts[0]
    rows = chart.figure.axes[0].get_yticklabels()
    return chart.description, [" ".join(each.get_text().split()) for each in rows]


@pytest.mark.parametrize(
    ("more", "gap", "said", "cell"),
    [
        ({}, math.log(3), "odds of “pay” are 3 times as high", "×3"),
        ({"unit": "natural logarithm", "average": 10}, math.log(1.072), "7.2% higher", "+7.2%"),
        ({"unit": "amount"}, 12_345, "“pay” is 12,300 higher", "+12,300"),
        # On the log scale of 1 + amount, 2 against 1 is no rise of 50%.
        ({"unit": "natural logarithm", "average": math.log(2)}, math.log(1.5), "is 1 higher", "+1"),
    ],
)
def test_an_effect_reads_as_odds_in_percent_or_as_an_amount(more, gap, said, cell):
    found = planted(["F", "M"], [0, gap], **more)
    caption, _ = drawn(found)
    assert f"{said} where job is “M”" in caption and caption.endswith("where it is “F”.")
    assert (cell, "") in effects.importance_table(found).shown()[1][0]
    assert not re.search("log-odds|logarithm", effects.introduction(found))


@pytest.mark.parametrize(
    "scale",
    [
        AGES,
        ["Less than 10k", "10k - 20k", "20k - 100k", "100k - 120k", "150k+", "Prefer not to say"],
        ["Under $5,000", "$5,000 to $9,999", "$10,000 to $149,999", "$150,000 and over"],
        ["None", "1", "2", "3-5", "10", "More than 10"],
        ["Moins de 20 ans", "20 à 24 ans", "25 à 99 ans", "100 ans ou plus"],
        ["Under 6 months", "6 to 11 months", "1 to 4 years", "5 years or more"],
        ["below -5", "-5 to -0.5", "0 to 2.5", "2.5 to 10"],
        ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree", "Don't know"],
        ["Low", "Medium", "High"],
    ],
)
def test_a_scale_in_the_alphabets_order_is_put_in_its_own(scale):
    labels = [*sorted(scale), "(other)", "(missing)"]
    assert [labels[at] for at in reading_order(labels)] == [*scale, "(other)", "(missing)"]


@pytest.mark.parametrize(
    "labels",
    [
        ["5th grade", "9th grade", "2-year college", "4-year college"],
        ["High", "Medium", "Low"],
        ["Area 51", "North", "South"],
        ["under 2020-03-01", "2020-03-01 to 2020-05-31", "2020-06-01 and over"],
    ],
)
def test_any_other_order_stays(labels):
    assert reading_order(labels) == list(range(len(labels)))


def test_figures_tables_and_frames_have_a_scale_in_its_order():
    found = planted(sorted(AGES), [0.1, 0.2, 0.3, 0.0])
    assert drawn(found)[1] == found.to_frame()["value"].tolist() == AGES
    assert found.to_frame()["effect"].is_monotonic_increasing
    scores = GroupScores(rows=100, score=Estimate(0.5, 0.4, 0.6))
    groups = {"age": dict.fromkeys(sorted(AGES), scores)}
    utility = Utility.of_metrics({"accuracy": 0.5}, everyone=scores, groups=groups)
    assert [row[1] for row in usefulness.groups_table(utility).rows[1:]] == AGES
    (chart,) = figures.by_group(utility)
    assert [each.get_text() for each in chart.figure.axes[0].get_yticklabels()] == AGES


@given(st.integers(1, 60), st.integers(0, 10_000), st.sampled_from(["additive", "dense"]))
def test_two_values_are_named_and_both_are_drawn(count, seed, model):
    random = np.random.default_rng(seed)
    labels = [*(f"job {n}" for n in range(count)), "(other)"]
    shares = random.dirichlet(np.full(count + 1, 0.2)).tolist()
    found = planted(labels, random.normal(size=count + 1).tolist(), shares, model)
    shown = Shown(found, found.features[0])
    named = set(re.findall(r"job \d+|any other value", effects.caption(shown)))
    assert named <= {shown.value(at) for at in shown.bins}
    assert len(named) == (2 if len(shown.bins) > 1 else 0)
    (row,) = effects.importance_table(found).rows
    assert {row[3], row[5]} == (named or {None})


def test_a_value_that_only_the_noise_has_filled_is_not_named():
    found = planted(["a", "b", "nobody"], [0, 1, 5], [0.58, 0.4, 0.02], share_noise=0.01)
    caption, rows = drawn(found)
    assert rows == ["a", "b"] and "nobody" not in caption and "1 rarer value." in caption


@pytest.mark.parametrize("kind", ["category", "number"])
def test_a_network_shows_no_effect_of_missing_values_which_it_may_never_have_seen(kind):
    for model, named in (("additive", {0, 1, 2}), ("dense", {0, 1})):
        found = planted(["0 to 1", "1 to 2", "(missing)"], [0, 1, -5], model=model)
        ranges = ((0.0, 1.0), (1.0, 2.0)) if kind == "number" else ()
        shown = Shown(found, found.features[0].replace(kind=kind, ranges=ranges))
        assert set(shown.bins) == named and (2 in shown.extremes[1:]) == (2 in named)


def test_a_long_label_is_drawn_whole():
    labels = ["Permanent: Competitive Service - Career-Conditional", "Permanent: Excepted Service"]
    assert drawn(planted(labels, [0, 1]))[1] == labels


def test_ranges_are_in_round_figures():
    ranges = [(0, 0), (2.5e-05, 0.3906), (37.89, 38.28), (41_234.5, 43_987.1)]
    expected = ["0", "0 to 0.39", "37.89 to 38.28", "41,200 to 44,000"]
    assert range_labels(ranges, are_days=False) == expected
    assert range_labels([(1990, 1994), (2015, 2015)], are_days=False) == ["1990 to 1994", "2015"]


@pytest.mark.parametrize("first", [datetime.date.min, datetime.date(9999, 12, 1)])
def test_dates_at_the_ends_of_the_calendar_are_explained_and_drawn(first):
    ends = np.resize([first.isoformat(), "9999-12-31"], 600)
    pd.DataFrame({"end": ends, "y": np.resize(["a", "b"], 600)}).to_csv("t.csv", index=False)
    feature = {"name": "end", "kind": "date", "min": first, "max": datetime.date.max}
    schema = {"format": 1, "inferred": False, "features": [feature]}
    schema["target"] = {"column": "y", "classes": ["a", "b"]}
    Path("s.yaml").write_text(yaml.safe_dump(schema))
    table = ("dataset=table", "dataset.path=t.csv", "dataset.schema=s.yaml", "dataset.rows=null")
    small_run("run", *table, "mechanism=none", "model=additive", "model.hidden=null")
    assert main(["explain", "run"]) == 0
    assert "9999-12-31" in Path("run/tables/effects.csv").read_text()
    assert "9999-12-31" in Path("run/figures/effects.svg").read_text() or first.year == 1
