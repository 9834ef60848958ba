"""The verdict's wording, on a real summary into which each outcome is planted."""

import copy
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import audit_result, membership_bound
from support import membership_result as membership

from fedpriv.attacks.membership.result import MembershipBound
from fedpriv.report.findings import assumptions
from fedpriv.report.run import tables
from fedpriv.report.run import verdict as verdicts
from fedpriv.report.terminal import print_run
from fedpriv.report.toolkit import numbers
from fedpriv.runs.results import Summary

LIMITS = membership_bound(0.7, 0.0412)
BOUND = MembershipBound.from_dict(LIMITS)


@pytest.fixture
def summary(attacked):
    return copy.deepcopy(attacked[1])


def verdict_of(summary, bound):
    return verdicts.verdict_of(Summary.from_dict(summary), bound)


def said(verdict):
    statements = [text for each in verdict.exposures for text in (*each.measured, *each.untested)]
    return " ".join([verdict.headline, *verdict.remarks, *statements])


def test_failed_attacks_do_not_make_a_run_safe(summary):
    summary["attacks"] = {"loss": membership("model", 0.5), "lira": membership("server", 0.5)}
    verdict = verdict_of(summary, None)
    assert verdict.tone == "alarm" and "no privacy guarantee" in verdict.headline
    assert "no proof" in said(verdict) and "safe" not in said(verdict)


def test_a_leak_is_quoted_for_the_observer_who_found_it(summary):
    summary["attacks"] = {"loss": membership("model", 0.5), "lira": membership("server", 0.9, 0.4)}
    verdict = verdict_of(summary, None)
    assert (
        "No attack was run for a participating region and a malicious server." in verdict.remarks[0]
    )
    assert [each.leaks for each in verdict.exposures] == [False, False, True, False]
    assert "the server" in verdict.remarks[0] and "picked out 40 of 100" in verdict.remarks[0]
    assert (
        not verdict.exposures[1].measured
        and "Picking records out." in verdict.exposures[1].untested
    )


def test_an_attack_that_is_sure_of_a_few_is_not_hidden_by_its_auc(summary):
    summary["attacks"] = {"loss": membership("model", 0.6), "lira": membership("model", 0.55, 0.09)}
    assert "(lira) picked out 9 of 100" in verdict_of(summary, None).exposures[0].measured[0]


def test_a_few_members_that_are_picked_out_are_a_leak_though_the_auc_is_chance(summary):
    summary["attacks"] = {"loss": membership("model", 0.5), "lira": membership("model", 0.49, 0.09)}
    finding = verdict_of(summary, None).remarks[0]
    assert "picked out 9 of 100" in finding and "no clear leak" not in finding


@pytest.mark.parametrize(("auc", "leaks"), [(0.8, True), (0.61, False)])
def test_a_small_region_that_lies_open_is_named_unless_chance_explains_it(summary, auc, leaks):
    regions = {name: membership("model", 0.5) for name in "abcdef"}
    regions["Tiny"] = membership("model", auc, half_width=0.1)
    summary["attacks"] = {"loss": membership("model", 0.5) | {"regions": regions}}
    verdict = verdict_of(summary, None)
    assert verdict.exposures[0].leaks == ("used in Tiny" in verdict.remarks[0]) == leaks
    assert ("no clear leak" in verdict.remarks[0]) != leaks


def test_a_leak_that_only_the_replays_show_leads_the_findings(summary):
    figures = {"lower_bound": 0.3, "estimate": 0.3, "lower_guessing_accuracy": 0.9, "records": {}}
    limit = {"upper_bound": 0.5, "upper_guessing_accuracy": 1, "basis": "trivial", "note": ""}
    summary["attacks"] = {}
    summary["leakage"] = {
        **{"trials": 60, "rounds": 1, "confidence": 0.95, "region": "East", "knowledge": ""},
        **{"maximum": 0.5, "ceiling": 0.4},
        "observers": {"server": {**figures, **limit, "refuted": False}},
    }
    finding = verdict_of(summary, None).remarks[0]
    assert "at least 90 times in 100" in finding and "the server" not in finding


def test_a_leaking_model_also_counts_against_untested_observers(summary):
    summary["attacks"] = {"loss": membership("model", 0.8, 0.2)}
    assert "at least as much" in " ".join(verdict_of(summary, None).exposures[2].untested)


@pytest.mark.parametrize("attack", ["update_regression", "inversion", "attribute", "canary"])
def test_a_skipped_attack_reads_as_not_tested(summary, attack):
    summary["attacks"] = {attack: {"observer": "server", "skipped": "It sees ciphertexts."}}
    server = verdict_of(summary, BOUND).exposures[2]
    assert not server.measured and server.found is None
    assert f"{attack} could not run. It sees ciphertexts." in server.untested
    *_, (row,) = [table.shown()[1] for table in tables.main_tables(Summary.from_dict(summary))]
    assert ("not tested", "") in row


@pytest.mark.parametrize("replay", [True, False])
def test_a_replay_is_never_taken_for_a_saved_round(summary, replay):
    planted = {"replay": replay, "cell_accuracy": 0.9, "advantage_interval": [0.2, 0.4]}
    summary["attacks"]["inversion"] |= planted
    verdict = verdict_of(summary, BOUND)
    mentions = [
        text
        for text in (*verdict.remarks, *verdict.exposures[2].measured)
        if "90 of 100 recorded" in text
    ]
    assert len(mentions) == 2 and all(("replay" in text) == replay for text in mentions)
    assert any("saved rounds" in text for text in verdict.exposures[2].untested) == replay


@pytest.mark.parametrize(
    "result",
    [
        {"canary": audit_result(epsilon_lower_bound=1.0, refuted=True)},
        {"canary": audit_result(epsilon_lower_bound=1.0, noise_as_claimed=False)},
        {"loss": membership("model", 0.8, bound=LIMITS)},
    ],
)
def test_a_measurement_beyond_the_guarantee_leads_the_page(summary, result):
    assert verdict_of(summary, BOUND).tone == "bounded"
    summary["attacks"] = result
    verdict = verdict_of(summary, BOUND)
    assert verdict.tone == "alarm" and verdict.headline.startswith("Do not rely")
    assert verdict.cards[2].figure == "Refuted"
    assert all(each.proven[0].startswith("Nothing") for each in verdict.exposures)


def test_a_weak_guarantee_and_its_voiding_caveats_are_named(summary):
    summary["privacy"]["caveats"] |= {"inferred_schema": "As a run of version 2 has it."}
    verdict = verdict_of(summary, BOUND.replace(auc=0.99, tpr_at_1pct_fpr=0.9))
    assert verdict.tone == "warning" and "weak" in verdict.headline
    assert "Do not release" in said(verdict) and "read from the data itself" in said(verdict)


def test_a_huge_epsilon_does_not_hide_behind_a_small_sample(summary):
    summary["privacy"]["epsilon"] = 5000.0  # one step that draws 1% of the rows, with no real noise
    verdict = verdict_of(summary, BOUND.replace(auc=0.51, tpr_at_1pct_fpr=0.02))
    assert verdict.tone == "warning" and "exposed almost outright" in verdict.headline


@given(st.floats(1e-6, 1e6))
def test_a_shown_epsilon_is_never_below_the_true_one(value):
    assert value <= float(numbers.epsilon(value).replace(",", "")) <= value * 1.0101


def test_limits_round_up_but_exact_values_stay():
    assert [numbers.epsilon(each) for each in (0.1, 0.09999, 2.531)] == ["0.100", "0.100", "2.54"]
    assert numbers.epsilon(None) == numbers.epsilon(math.inf) == "no guarantee"
    assert (numbers.percent_limit(0.0412), numbers.score_limit(0.57)) == ("4.2%", "0.570")


def test_an_attack_that_misses_its_control_is_flagged(summary):
    assert not any("known leak" in text for text in assumptions(Summary.from_dict(summary)))
    summary["attacks"]["loss"]["controls"]["known_leak"]["found"] = False
    assert any(
        text.startswith("loss (model): It missed")
        for text in assumptions(Summary.from_dict(summary))
    )


@pytest.mark.parametrize("details", [False, True])
def test_the_terminal_says_once_why_an_attack_means_little(attacked, summary, capsys, details):
    summary["attacks"]["loss"]["controls"]["known_leak"]["found"] = False
    summary["attacks"]["inversion"]["partial"] = True
    print_run(attacked[0], Summary.from_dict(summary), False, details)
    before, verdict = " ".join(capsys.readouterr().out.split()).split("Verdict - ")
    for doubt in ("loss (model): It missed a known leak", "It was interrupted"):
        assert doubt in verdict and doubt not in before


def test_a_run_that_may_be_released_says_that_epsilon_leaves_out_its_figures(
    attacked, summary, capsys
):
    def is_said():
        print_run(attacked[0], Summary.from_dict(summary), False, details=False)
        return "not these figures" in " ".join(capsys.readouterr().out.split())

    assert not is_said()
    del summary["privacy"]["caveats"]["seeded_noise"]
    assert is_said()


def test_a_rate_above_the_limit_has_its_range_and_its_reason_wherever_it_stands(summary):
    summary["attacks"] = {"lira": membership("server", 0.6, 0.048, LIMITS)}
    verdict = verdict_of(summary, BOUND)
    quoting = [t for t in (*verdict.remarks, *verdict.exposures[2].measured) if "out 4.8 of" in t]
    assert len(quoting) == 2 and verdict.tone == "bounded"
    for text in quoting:
        assert "range 3.8 to 5.8" in text and "above the proven limit of 4.2" in text
        assert "from an outsider" not in text[text.index("out 4.8 of") : text.index("That lies")]


def test_a_rate_far_above_the_limit_is_not_put_down_to_chance(summary):
    summary["attacks"] = {"lira": membership("server", 0.6, 0.4, LIMITS)}
    verdict = verdict_of(summary, BOUND)
    assert verdict.headline.startswith("Do not rely") and "no contradiction" not in said(verdict)


@given(st.lists(st.tuples(*[st.integers(1, 150)] * 3), min_size=3, max_size=3))
def test_the_quoted_attacks_are_the_strongest_of_the_table(attacked, figures):
    observers = {"loss": "model", "lira": "server", "trap_membership": "malicious_server"}
    attacks = {
        name: membership(who, 0.52 + auc / 1000, found / 1000, half_width=width / 1000)
        for (name, who), (auc, found, width) in zip(observers.items(), figures, strict=True)
    }
    planted = Summary.from_dict({**attacked[1], "attacks": attacks})
    (table,) = (each for each in tables.main_tables(planted) if each.name == "membership")
    exposure = verdicts.verdict_of(planted, None).exposures[3]
    most, best = (max(row[column].value for row in table.rows) for column in (4, 2))
    assert f"picked out {numbers.in_hundred(most)} of 100" in exposure.measured[0]
    assert (
        not exposure.leaks or f"outsider {numbers.in_hundred(best)} times" in exposure.measured[0]
    )


def test_weighted_scores_say_so(summary):
    summary["utility"]["weighted_by"] = "w"
    scores, *_ = tables.main_tables(Summary.from_dict(summary))
    for text in (verdict_of(summary, BOUND).cards[0].text, scores.note):
        assert "its weight in “w”" in text


def test_a_model_whose_threshold_gives_up_accuracy_is_not_called_useless(summary):
    summary["utility"] |= {"metric": "accuracy", "accuracy": 0.4, "recall": 0.7, "threshold": 0.5}
    assert "no better" in verdict_of(summary, BOUND).cards[0].text
    summary["utility"]["threshold"] = 0.2
    text = verdict_of(summary, BOUND).cards[0].text
    assert "no better" not in text and "finds 70 of 100 cases" in text
