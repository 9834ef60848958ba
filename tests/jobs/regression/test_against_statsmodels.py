"""Without noise, a regression is the one that statsmodels fits."""

import numpy as np
import pytest
import statsmodels.api as sm
from jobs.regression.payroll import NO_NOISE, payroll, regress, schema

MODELS = {
    "gaussian": "np.log(salary) ~ gender * grade + age + I(age**2) + year + office",
    "binomial": "quit ~ C(gender, Treatment('woman')) + np.log(salary) + age:grade",
    "poisson": "sick ~ gender + age + I(age > 50)",
}
pytestmark = pytest.mark.filterwarnings("ignore:cov_type not fully supported")


def theirs(frame, formula, family="gaussian", clustered=False, **options):
    model = sm.formula.glm(
        formula, frame, family=getattr(sm.families, family.capitalize())(), **options
    )
    if not clustered:
        return model.fit(cov_type="HC0", tol=1e-12)
    cluster = {"groups": frame["id"].to_numpy(), "use_correction": False}
    return model.fit(cov_type="cluster", cov_kwds=cluster, tol=1e-12)


def assert_same(ours, expected):
    assert list(ours.params.index) == list(expected.params.index)
    assert ((ours.params - expected.params).abs() < 1e-4 * expected.bse).all()
    assert ours.bse.to_numpy() == pytest.approx(expected.bse.to_numpy(), rel=1e-4)


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize("weights", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("rows_per_person", [1, 4], ids=["rows", "clustered"])
def test_coefficients_and_robust_errors(family, weights, rows_per_person):
    frame, formula = payroll(1500, rows_per_person=rows_per_person), MODELS[family]
    known, options = frame, {}
    if family == "poisson":
        known = frame.dropna()
        options["offset"] = np.log(known["hours"])
    if weights:
        options["var_weights"] = known["w"]
    expected = theirs(known, formula, family, rows_per_person > 1, **options)
    formula += " + offset(log(hours))" * (family == "poisson")
    described = schema(rows_per_person, weights)
    assert_same(regress(frame, formula, NO_NOISE, described=described, family=family), expected)


@pytest.mark.parametrize(
    "terms",
    [
        "0 + grade + age",
        "gender:grade",
        "grade / age - 1",
        "(gender + grade + age)**2",
        "C(year) + np.sqrt(hours) + I(extra / 1000)",
        "I((age - 40) * hours)",
        "1",
    ],
)
def test_a_formula_has_the_same_terms(terms):
    frame = payroll(1000)
    assert_same(regress(frame, f"salary ~ {terms}", NO_NOISE), theirs(frame, f"salary ~ {terms}"))


def test_the_square_of_a_year_is_as_exact_as_if_it_were_centred():
    ours = regress(frame := payroll(1000), "salary ~ year + I(year**2)", NO_NOISE)
    expected = theirs(frame, "salary ~ year + I((year - 2017)**2)")
    assert ours.params.iloc[2] == pytest.approx(expected.params.iloc[2], rel=1e-4)
    assert ours.bse.iloc[2] == pytest.approx(expected.bse.iloc[2], rel=1e-4)


def test_a_condition_leaves_out_rows_and_their_levels():
    frame, formula = payroll(1500), "salary ~ grade + office + age"
    ours = regress(frame, formula, NO_NOISE, where=["grade!=a", "age>=30", "office!=East"])
    assert_same(
        ours, theirs(frame.query("grade != 'a' and age >= 30 and office != 'East'"), formula)
    )


def test_intervals_contrasts_and_joint_tests():
    frame, formula = payroll(1500), "np.log(salary) ~ gender + grade + extra + year"
    ours, expected = regress(frame, formula, NO_NOISE), theirs(frame, formula)
    assert ours.conf_int(0.1).to_numpy() == pytest.approx(
        expected.conf_int(0.1).to_numpy(), rel=1e-4
    )
    assert ours.pvalues.to_numpy() == pytest.approx(expected.pvalues.to_numpy(), abs=1e-4)
    assert ours.cov_params().to_numpy() == pytest.approx(expected.cov_params().to_numpy(), rel=1e-2)
    assert ours.nobs == 1500 and ours.noise_share.max() < 1e-4
    percent = 100 * np.expm1(expected.params["gender[T.woman]"])
    assert ours.ratios().loc["gender[T.woman]", "percent"] == pytest.approx(percent, rel=1e-4)
    for hypothesis in ("grade[T.c] = 2 * grade[T.b]", "year = 0.001, extra = 0", np.eye(6)[4:]):
        mine, other = ours.t_test(hypothesis), expected.t_test(hypothesis)
        assert mine.conf_int() == pytest.approx(other.conf_int(), rel=1e-3)
        assert mine.pvalue == pytest.approx(np.atleast_1d(other.pvalue), abs=1e-4)
        joint, together = ours.wald_test(hypothesis), expected.wald_test(hypothesis, scalar=True)
        assert (joint.statistic, joint.pvalue) == pytest.approx(
            (together.statistic, together.pvalue), rel=1e-3
        )
    by_term = expected.wald_test_terms(scalar=True).table
    assert ours.wald_test_terms()["statistic"].to_numpy() == pytest.approx(
        by_term["statistic"].to_numpy(float), rel=1e-3
    )
