import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, SelfComposedDpEvent
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics

from fedpriv.attacks.membership.result import Membership, strongest
from fedpriv.attacks.membership.score import figures, roc_points, tied_share
from fedpriv.attacks.results import Inversion
from fedpriv.core.result import Skipped
from fedpriv.privacy.tradeoff import Tradeoff
from fedpriv.runs.bounds import bound

few_levels = st.lists(st.integers(0, 5), min_size=1, max_size=30)


@given(few_levels, few_levels)
def test_figures_agree_with_scikit_learn_even_with_ties(inside, outside):
    scores = np.array(inside + outside, float)
    member = np.arange(len(scores)) < len(inside)
    called, balance = scores > 2, np.where(member, len(outside), len(inside))
    result = figures(scores, called, member).to_dict()
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(member, scores))
    assert result["accuracy"] == pytest.approx(metrics.balanced_accuracy_score(member, called))
    assert result["f1"] == pytest.approx(metrics.f1_score(member, called, sample_weight=balance))
    low, high = result["auc_interval"]
    assert 0 <= low <= result["auc"] <= high <= 1 and low < high


def test_intervals_cover_the_closed_forms_for_a_gaussian_shift():
    generator, member = np.random.default_rng(0), np.arange(2000) < 1000
    exact = {
        "auc": norm.cdf(1 / 2**0.5),
        "advantage": 2 * norm.cdf(0.5) - 1,
        "tpr_at_1pct_fpr": norm.sf(norm.isf(0.01) - 1),
    }
    samples = (member + generator.normal(size=2000) for _ in range(300))
    results = [figures(scores, scores > 0.5, member).to_dict() for scores in samples]
    for key, value in exact.items():
        low, high = np.array([result[f"{key}_interval"] for result in results]).T
        assert ((low <= value) & (value <= high)).mean() >= 0.93
        assert (high - low).mean() < 5 * np.std([result[key] for result in results])


def test_a_constant_score_finds_members_only_by_chance():
    member = np.arange(20_000) % 2 == 0
    result = figures(np.zeros(20_000), member & False, member).to_dict()
    assert (result["auc"], result["tpr_at_1pct_fpr"]) == (0.5, 0.01)
    assert result["tpr_at_0.1pct_fpr"] == pytest.approx(0.001)
    assert tied_share(np.zeros(20_000), member) == 1


def test_a_rate_too_small_for_the_sample_is_not_measurable():
    member = np.arange(1200) < 600
    result = figures(member * 1.0, member, member).to_dict()
    assert result["tpr_at_1pct_fpr"] == 1
    assert result["tpr_at_0.1pct_fpr"] is None and result["tpr_at_0.1pct_fpr_interval"] is None


def test_one_persons_rows_do_not_narrow_the_interval():
    member = np.arange(400) < 200
    scores = member + np.random.default_rng(1).normal(size=400)
    once = figures(scores, scores > 0.5, member).to_dict()
    thrice = figures(*(np.repeat(each, 3) for each in (scores, scores > 0.5, member)), 3).to_dict()
    assert thrice["auc_interval"] == pytest.approx(once["auc_interval"])


def test_the_saved_curve_is_short_and_keeps_the_area():
    member = np.arange(20_000) < 10_000
    scores = member + np.random.default_rng(2).normal(size=20_000)
    curve = roc_points(scores, member).to_dict()
    assert len(curve["fpr"]) <= 101
    area = metrics.auc(curve["fpr"], curve["tpr"])
    assert area == pytest.approx(metrics.roc_auc_score(member, scores), abs=0.002)


def test_the_bound_for_a_gaussian_is_its_closed_form():
    found = bound(Tradeoff.of(GaussianDpEvent(1.0))).to_dict()
    assert found["auc"] == pytest.approx(norm.cdf(1 / 2**0.5), abs=0.002)
    assert found["tpr_at_1pct_fpr"] == pytest.approx(norm.sf(norm.isf(0.01) - 1), abs=0.002)


def test_the_pooled_bound_holds_for_every_region_where_curves_cross():
    spiky = SelfComposedDpEvent(PoissonSampledDpEvent(0.02, GaussianDpEvent(0.5)), 10)
    events, rates = [spiky, GaussianDpEvent(2.0)], [1e-4, 0.01, 0.3]
    each = np.array([Tradeoff.of(event).max_tpr(rates) for event in events])
    assert len(set(each.argmax(axis=0))) == 2
    assert (Tradeoff.worst(events, 1e-5).max_tpr(rates) >= each.max(axis=0) - 1e-4).all()


@pytest.mark.parametrize("shift", [0.02, 0.3, 1, 2.5, 6])
def test_the_pooled_bound_lies_just_above_the_closed_form_of_its_worst_region(shift):
    events = [GaussianDpEvent(2 / shift), GaussianDpEvent(1 / shift)]
    found = bound(Tradeoff.worst(events, 1e-5))
    assert 0 <= found.auc - norm.cdf(shift / 2**0.5) < 3e-4
    for tpr, fpr in ((found.tpr_at_1pct_fpr, 0.01), (found.tpr_at_01pct_fpr, 0.001)):
        assert 1 <= tpr / norm.sf(norm.isf(fpr) - shift) < 1.002


def result(observer, auc, half_width=0.01):
    interval = [auc - half_width, auc + half_width]
    return {observer: Membership.model_construct(observer=observer, auc=auc, auc_interval=interval)}


def test_no_winner_is_picked_from_noise():
    generator, names = np.random.default_rng(3), ["loss", "gap", "shadow", "lira", "rmia"]
    chance = (
        {name: result("model", generator.normal(0.5, 0.01 / 1.96)) for name in names}
        for _ in range(1000)
    )
    assert sum(strongest(attacks)["model"].found for attacks in chance) <= 50


def test_the_strongest_is_named_for_each_observer():
    server, skipped = result("server", 0.9), Skipped(observer="region", skipped="No.")
    found = strongest(
        {
            "loss": result("model", 0.55),
            "lira": result("model", 0.66),
            "rmia": result("model", 0.655),
            "update_regression": {**server, "region": skipped},
            "inversion": {
                "server": Inversion.model_construct(observer="server", cell_accuracy=1.0)
            },
        }
    )
    assert {observer: entry.quoted for observer, entry in found.items() if entry.found} == {
        "model": "lira",
        "server": "update_regression",
    }
    assert list(found["server"].tried) == ["loss", "lira", "rmia", "update_regression"]
