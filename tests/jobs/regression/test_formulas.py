"""A formula is read as R and statsmodels users write it, and is never evaluated."""

import pytest
from jobs.regression.payroll import FEATURES, job_for, schema

from fedpriv.core.errors import FedprivError

ODD = [
    {"name": "years of service", "kind": "number", "min": 0, "max": 50},
    {"name": "pay.band", "kind": "category", "categories": ["1", "2", "5"], "other": False},
    {"name": "full-time", "kind": "category", "categories": ["yes", "no"], "other": False},
    {"name": "hired", "kind": "date", "min": "2000-01-01", "max": "2019-12-31"},
]
DESCRIBED = schema(features=FEATURES + ODD)


def plan(formula, **options):
    return job_for(formula, described=DESCRIBED, **options).plan


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("log(salary) ~ age + I(age^2)", "np.log(salary)~AGE+I(age ** 2)"),
        ("salary ~ (age + grade)^2", "salary ~ age * grade"),
        ("salary ~ relevel(factor(grade), ref='b')", 'salary ~ C(grade, Treatment(reference="B"))'),
        ("salary ~ as.factor(year)", "salary ~ C(year)"),
        ("salary ~ `years of service`", "salary ~ years of service"),
        ("salary ~ `pay.band` + `full-time`", "salary ~ pay.band + Q('full-time')"),
        ("salary ~ age - 1", "salary ~\n 0 + age"),
    ],
)
def test_two_spellings_give_one_design(one, other):
    assert plan(one).design == plan(other).design
    assert plan(plan(one).question.formula).design == plan(one).design


def test_the_family_follows_the_outcome_unless_it_is_named():
    assert plan("quit ~ age").design.family == "gaussian"
    assert plan("quit ~ age", family="Logistic").design.family == "binomial"
    assert plan("I(grade == 'c') ~ age").design.family == "binomial"
    answer = plan("`full-time` ~ I(hired >= '2010-01-01')").design
    assert answer.family == "binomial" and answer.outcome.reads[0].numbers == (1, 0, None)
    assert plan("pay.band ~ age", family="poisson").design.outcome.reads[0].numbers == (
        1,
        2,
        5,
        None,
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("salary ~ open('planted', 'w')", "not allowed"),
        ("salary ~ I(__import__('os').mkdir('planted'))", "not allowed"),
        ("salary ~ C(grade, open('planted', 'w'))", "not allowed"),
        ("salary ~ C(grade, Treatment(open('planted', 'w')))", "not allowed"),
        ("salary ~ Q(open('planted', 'w'))", "not allowed"),
        ("salary ~ offset(open('planted', 'w')) + age", "not allowed"),
        ("open('planted', 'w') ~ age", "not allowed"),
        ("salary ~ age.real", "not allowed"),
        ("salary ~ age.__class__", "not allowed"),
        ("salary ~ np.linalg.norm(age)", "not allowed"),
        ("salary ~ I([age for age in age][0])", "not allowed"),
        ("salary ~ I((lambda: age)())", "not allowed"),
        ("salary ~ poly(age, 2)", r"I\(age\*\*2\)"),
        ("salary ~ log(age, 2)", "one argument"),
        ("salary ~ agee", "Did you mean age"),
        ("salary ~ years of servise", "Did you mean years of service"),
        ("salary ~ age^2", r"Write I\(age\*\*2\)"),
        ("salary ~ log(grade)", "holds labels"),
        ("salary ~ C(hours)", "whole numbers"),
        ("salary ~ C(grade, Treatment('z'))", "no public value"),
        ("salary ~ I(office == 'East')", "by itself"),
        ("salary ~ age + I(2 * age)", "combination"),
        ("salary ~ grade + I(grade == 'b')", "combination"),
        ("salary ~ salary", "both sides"),
        ("grade ~ age", "Name the one to count"),
        ("salary + age ~ grade", "one outcome"),
        ("salary", "one ~"),
        ("salary ~ ", "cannot be read"),
        ("salary ~ (age", "cannot be read"),
        ("salary ~ `age", "cannot be read"),
        ("salary ~ .", "no column"),
        ("salary ~ 0", "no term"),
        ("salary ~ I(3)", "uses no column"),
        ("salary ~ log(-age)", "Hardly any values"),
        ("salary ~ I(extra**90)", "too large"),
        ("salary ~ C(age) * C(year)", "more than 120 terms"),
        ("salary ~ " + "*".join(f"I(age > {n})" for n in range(20, 60)), "more than 120 terms"),
        ("salary ~ " + "(" * 900 + "age" + ")" * 900 + " + I(" + "-" * 90 + "age)", "too"),
        ("salary ~ (" + "+".join(f"I(age > {n})" for n in range(20, 40)) + ")**(20)", "120 terms"),
        ("salary ~ (age + year)**2_0", "whole number"),
        ("salary ~ age" + " + age" * 400, "characters"),
        (None, "text"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FedprivError, match=message):
        plan(formula)
    assert not (tmp_path / "planted").exists()


def test_an_outcome_must_suit_its_family():
    with pytest.raises(FedprivError, match="lies from 0 to 1"):
        plan("sick ~ age", family="binomial")
    with pytest.raises(FedprivError, match="Did you mean poisson"):
        plan("sick ~ age", family="poison")
