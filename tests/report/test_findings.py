"""A table's sentence claims only what its intervals support, and its chart marks what is lost."""

import numpy as np
import pytest

from fedpriv.datasets.schema import Schema
from fedpriv.jobs.tables.figures import Figures
from fedpriv.jobs.tables.question import TableQuestion
from fedpriv.report.study.cells import Cells
from fedpriv.report.study.chart import chart
from fedpriv.report.study.finding import finding
from fedpriv.report.toolkit import style
from fedpriv.study.tables import Table

SCHEMA = Schema.from_dict({"features": [{"name": "pay", "kind": "number", "min": 0, "max": 9}]})
SEX, GRADE = {"sex": ["f", "m"]}, {"grade": ["a", "b", "c"]}


def cells(columns, values, statistic="mean", margin=1.0, lost=(), condition=""):
    of = None if statistic in ("count", "share") else "pay"
    question = TableQuestion(by=(tuple(columns),), statistic=statistic, of=of, condition=condition)
    values = np.array(values, float).ravel()
    figures = Figures(
        title=question.words,
        by=tuple(columns),
        labels=tuple(map(tuple, columns.values())),
        statistic=statistic,
        of=of,
        **dict.fromkeys(("estimate", "printed"), values.tolist()),
        low=(values - margin).tolist(),
        high=(values + margin).tolist(),
        lost=[at in lost for at in range(len(values))],
        covers="records",
        notes=(),
    )
    return Cells(Table(figures, question), SCHEMA, 1)


@pytest.mark.parametrize(
    ("table", "sentence"),
    [
        (cells({}, [120]), "The mean pay is 120."),
        (cells(SEX, [100, 120]), "is higher where sex is “m” (120) than where it is “f” (100)."),
        (cells(SEX, [100, 101]), "The mean pay shows no clear difference by sex."),
        (cells(SEX, [100.1, 100.4], margin=0.01), "no clear difference"),  # both print as 100
        (cells(SEX, [100, 120], lost=[0, 1]), "No figure of “Mean pay by sex” can be told"),
        (cells(SEX, [100, 900], lost=[1]), "The mean pay is 100 where sex is “f”."),
        (cells(SEX, [1, 9], condition="age is under 30"), "whose age is under 30, the mean pay"),
        (cells(GRADE, [5, 90, 7], "count"), "The largest group by grade is “b”, at 90 records."),
        (cells(GRADE, [5, 90, 89], "count"), "is “b” (90) than where it is “a” (5)."),
        (cells(GRADE, [0, 90, 89], "count", lost=[0]), "where it is “a” (lost in the noise)."),
        (cells({"sex": ["f", "m", "(missing)"]}, [5, 50, 90], "count"), "higher where sex is “m”"),
        (
            cells(SEX | GRADE, [[10, 20, 30], [15, 25, 30]]),
            "higher where sex is “m” than where it is “f” in 2 of 3 groups by grade.",
        ),
        (cells(SEX | GRADE, [[10, 20, 30], [15, 25, 20]]), "by grade, and lower in 1."),
        (cells(SEX | GRADE, [[10, 20, 30]] * 2), "no clear difference by sex within any of 3"),
        (
            cells(SEX | {"quit": ["no", "yes"]}, [[0.7, 0.3], [0.9, 0.1]], "share", 0.01),
            "The share whose quit is “yes” is higher where sex is “f” (30.0%) than where it is “m”",
        ),
    ],
)
def test_the_sentence(table, sentence):
    assert sentence in finding(table).sentence


@pytest.mark.parametrize("shape", [(2,), (60,), (2, 20)])
def test_equal_cells_are_seldom_called_different(shape):
    random = np.random.default_rng(0)
    columns = {f"c{axis}": [f"v{n}" for n in range(size)] for axis, size in enumerate(shape)}
    tables = (cells(columns, random.normal(500, 10, shape), margin=19.6) for _ in range(60))
    assert sum("no clear difference" not in finding(each).sentence for each in tables) <= 3


def drawn(table):
    with style.styled():
        return chart(table)


@pytest.mark.parametrize(
    ("labels", "order"),
    [(["high", "low", "medium"], [1, 2, 0]), (["East", "North", "West"], [2, 0, 1])],
)
def test_a_scale_keeps_its_order_and_names_go_by_size(labels, order):
    (axes,) = drawn(cells({"c": labels}, [20, 10, 30])).figure.axes
    assert [each.get_text() for each in axes.get_yticklabels()] == [labels[at] for at in order]


def test_a_lost_figure_is_hollow_or_named_and_does_not_stretch_the_axis():
    (axes,) = drawn(cells({"c": list("abcd")}, [10, 20, 15, 900], lost=[2, 3])).figure.axes
    dots = {line.get_markerfacecolor() == "white": list(line.get_xdata()) for line in axes.lines}
    assert dots == {False: [10, 20], True: [15]} and axes.get_xlim()[1] < 25
    assert [(each.get_text(), each.get_position()[1]) for each in axes.texts] == [("lost", 3)]


def test_a_chart_says_what_it_leaves_out():
    found = drawn(cells({"c": list(map(str, range(300)))}, range(300), "count"))
    assert "Only the 60 most certain of 300 rows" in found.description


@pytest.mark.parametrize(
    ("statistic", "value", "margin", "interval"),
    [
        ("share", 0.3714, 0.0003, "37.0% to 37.2%"),
        ("share", 0.3716, 0.0003, "37.1% to 37.3%"),
        ("share", 0.3714, 0.004, "36.7% to 37.6%"),
        ("share", 0.9997, 0.0002, "99.9% to 100.0%"),
        ("mean", 0.0, 0.0, "0 to 0"),
        ("count", 3, 5, "0 to 8"),
    ],
)
def test_rounding_leaves_a_figure_inside_its_interval(statistic, value, margin, interval):
    assert cells(SEX, [value] * 2, statistic, margin).interval((0,)) == interval
