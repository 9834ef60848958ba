"""Questions are read from public facts alone, and equal ones are equal however they are written."""

import datetime

import pytest
from jobs.tables.staff import schema

from fedpriv.core.errors import FedprivError
from fedpriv.datasets.schema import Date, Number
from fedpriv.jobs.tables.bands import band_labels, round_cuts
from fedpriv.jobs.tables.question import TableQuestion, table_question


def question(by=(("gender",),), **options):
    return table_question(schema(), by, "office", **options)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"by": [["GENDER", "Office"]]}, {"by": [["gender", "office"]]}),
        ({"median": "salary"}, {"quantile": ("Salary", 0.5)}),
        ({"where": ["age>=30", "gender=man"]}, {"where": ["gender != WOMAN", " age >= 30.0"]}),
        ({"where": "grade=senior,junior"}, {"where": {"grade": ["junior", "senior"]}}),
        ({"where": "grade=head, acting"}, {"where": {"grade": "head, acting"}}),
        ({"where": "hired=2001-02-03"}, {"where": {"hired": datetime.date(2001, 2, 3)}}),
        ({"by": [["age"]], "cuts": {"AGE": "50,30"}}, {"by": [["age"]], "cuts": {"age": [30, 50]}}),
        ({"weighted": False}, {}),
    ],
)
def test_equal_questions_are_equal_data(one, other):
    assert question(**one).to_dict() == question(**other).to_dict()
    assert TableQuestion.from_dict(question(**one).to_dict()) == question(**one)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mean": "salary"}, "Mean salary by gender"),
        ({"by": [[]], "quantile": ("age", 0.01)}, "1st percentile of age"),
        ({"by": [["office", "age", "grade"]], "share": True}, "Shares of grade by office and age"),
        ({"by": [["gender"], []]}, "Count by gender; overall"),
        ({"where": "hired<2010-01-01"}, "Count by gender, where hired is before 2010-01-01"),
        ({"where": "grade!=junior"}, "Count by gender, where grade is not junior"),
    ],
)
def test_a_question_says_what_it_is(options, words):
    assert question(**options).words == words


def test_a_question_knows_whether_it_needs_the_names_of_regions():
    assert question([["office"]]).by_region and question(where="office=East").by_region
    assert not question().by_region


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"by": []}, "lists of columns"),
        ({"by": ["gender"]}, "lists of columns"),
        ({"by": [["gendr"]]}, "Did you mean gender"),
        ({"by": [["gender", "Gender"]]}, "stands twice"),
        ({"by": [["gender", "grade", "age", "hours", "salary", "hired", "office"]]}, "at most 6"),
        ({"by": [[]], "share": True}, "Shares need a column"),
        ({"mean": "age", "total": "age"}, "one statistic"),
        ({"mean": "grade"}, "ask for shares"),
        ({"quantile": ("age", 90)}, "between 0 and 1"),
        ({"quantile": ("age", float("nan"))}, "between 0 and 1"),
        ({"quantile": "age"}, "a column and a level"),
        ({"where": "__import__('os')"}, "not a condition"),
        ({"where": "age>=thirty"}, "is not one"),
        ({"where": "age>nan"}, "is not one"),
        ({"where": "salary>30,000"}, "no commas"),
        ({"where": "hired>2010"}, "like 2020-01-31"),
        ({"where": "grade>junior"}, "no order"),
        ({"where": "grade=senoir"}, "Did you mean senior"),
        ({"where": "gender!=man,woman"}, "leaves no row"),
        ({"where": {"grade": []}}, "lists 0 values"),
        ({"cuts": {"age": [30]}}, "among the table's columns"),
        ({"by": [["age"]], "cuts": {"age": [float("inf")]}}, "is not one"),
        ({"by": [["age"]], "cuts": [30]}, "by column"),
    ],
)
def test_a_mistake_is_explained(options, reason):
    with pytest.raises(FedprivError, match=reason):
        question(**options)


def number(low, high, **more):
    return Number(name="x", min=low, max=high, missing=False, **more)


@pytest.mark.parametrize(
    ("feature", "first", "second", "last"),
    [
        (number(1, 5, whole=True), "1", "2", "5"),
        (number(18, 70, whole=True), "under 20", "20 to 29", "60 and over"),
        (number(1950, 2020, whole=True), "under 1960", "1960 to 1969", "2010 and over"),
        (number(-0.3, 0.7), "under -0.2", "-0.2 to under -0.1", "0.6 and over"),
        (number(0, 5e5, scale="log"), "under 500", "500 to under 1,000", "200,000 and over"),
        (
            Date(name="x", min="2015-03-04", max="2023-01-01"),
            "before 2016-01-01",
            "2016",
            "(missing)",
        ),
    ],
)
def test_numbers_are_cut_at_round_values(feature, first, second, last):
    labels = band_labels(feature, round_cuts(feature))
    assert (labels[0], labels[1], labels[-1]) == (first, second, last)
