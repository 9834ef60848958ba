"""Utility loss, `fedpriv select` and the frontier's figure, on one small sweep."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from scipy.stats import ttest_rel
from support import REPOSITORY, audit_result, membership_bound, membership_result, small_run

from fedpriv.cli.config import settings_from
from fedpriv.cli.main import main
from fedpriv.core.files import with_checksum
from fedpriv.report.experiments.frontier import charts
from fedpriv.runs.sweeps.protections import protections
from fedpriv.runs.sweeps.select import read_selection
from fedpriv.runs.sweeps.sweep import Sweep

# Regions of one size, as each size is accounted by itself.
TABLE = ("dataset=adult", "dataset.rows=2100", "dataset.regions=3")
SHARED = (*TABLE, "train.rounds=2", "train.batch_size=32", "train.learning_rate=0.5")
NOISY = "mechanism.noise_multiplier"
SPENDS = {}
JOBS = [
    ["mechanism=none", "leakage.trials=60", "attacks=[loss]"],
    ["mechanism=none", "aggregation=ckks"],
    [f"{NOISY}=1", "mechanism.delta=1e-4"],
    [f"{NOISY}=50"],
    *(
        [f"seed={seed}", *job]
        for seed in (1, 2)
        for job in (["mechanism=none"], [f"{NOISY}=1", "mechanism.delta=1e-4"], [f"{NOISY}=50"])
    ),
]


def make_sweep(folder, jobs, shared=SHARED):
    Sweep.create(folder, None, "fedpriv run -m", jobs)
    for number, job in enumerate(jobs):
        small_run(folder / str(number), *shared, *job)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return make_sweep(tmp_path_factory.mktemp("sweep"), JOBS)


@pytest.fixture
def sweep(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "sweep"))


@pytest.fixture(autouse=True)
def _compose_the_spend_once(monkeypatch):
    compose = Sweep.spend

    def spend(sweep):
        runs = tuple(job.run.manifest.id for job in sweep.jobs)
        return SPENDS.get(runs) or SPENDS.setdefault(runs, compose(sweep))

    monkeypatch.setattr(Sweep, "spend", spend)


def select(capsys, sweep, words, status=0):
    assert main(["select", str(sweep), *words.split(), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def edit_summary(folder, change):
    summary = json.loads((folder / "summary.json").read_text())
    change(summary)
    (folder / "summary.json").write_text(json.dumps(with_checksum(summary)))


def test_utility_loss_is_a_paired_t_interval(trained):
    opened = Sweep.open(trained)
    accuracy = [job.summary.utility.accuracy for job in opened.jobs]
    bare, ckks, _, noisy = protections(opened)
    expected = ttest_rel([accuracy[job] for job in (0, 4, 7)], [accuracy[job] for job in (3, 6, 9)])
    assert noisy.loss.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert (noisy.label, noisy.loss.seeds) == ("dp_sgd z=50", 3)
    assert (bare.loss.mean, ckks.loss.interval) == (0, None)


def test_the_budget_and_the_observer_decide(sweep, capsys):
    assert select(capsys, sweep, "--observer region --epsilon 100")["job"] == 2
    assert select(capsys, sweep, "--observer region --leakage 0.01")["job"] == 3
    assert select(capsys, sweep, "--tpr 2% --auc 0.9")["job"] == 3
    found = select(capsys, sweep, "--observer server --leakage 0.01")
    assert found["job"] == 1
    assert found["selected"]["risk"]["leakage"] == {"value": 0, "grounds": "assumed"}
    assert any("does not hold for a region" in note for note in found["notes"])
    assert found["spend"]["protected_runs"] == 6 and found["spend"]["epsilon"] > 1


def test_the_command_repeats_the_run(sweep, capsys):
    assert main(["select", str(sweep), "--epsilon", "100"]) == 0
    shown = capsys.readouterr().out
    command = next(line for line in shown.splitlines() if line.startswith("  fedpriv run"))
    run = Sweep.open(sweep).jobs[2].run
    assert settings_from(shlex.split(command)[2:]) == run.settings.replace(out=None)
    assert "6 noisy runs is ε" in shown and "no guarantee" in shown


def test_runs_are_compared_at_one_delta(sweep, capsys):
    own = max(Sweep.open(sweep).jobs[job].summary.privacy.epsilon for job in (2, 5, 8))
    assert select(capsys, sweep, f"--epsilon {own} --delta 1e-4")["job"] == 2
    assert select(capsys, sweep, f"--epsilon {own}")["job"] == 3


def test_measurements_count_only_when_asked_and_untested_is_not_safe(sweep, capsys):
    assert select(capsys, sweep, "--observer model --auc 0.6")["job"] == 3
    for budget in ("--auc 0.6", "--tpr 10%"):
        assert select(capsys, sweep, f"--observer model {budget} --measured")["job"] == 0
    for words in ("--observer region --auc 0.6", "--observer model --leakage 0.01"):
        found = select(capsys, sweep, f"{words} --measured")
        bare = next(each for each in found["candidates"] if each["label"] == "none")
        assert [each["grounds"] for each in bare["risk"].values()] == ["not tested"]
        assert found["job"] == 3
    found = select(capsys, sweep, "--observer server --leakage 0.01 --measured")
    bare = next(each for each in found["candidates"] if each["label"] == "none")
    assert bare["risk"]["leakage"]["grounds"] == "measured" and not bare["qualifies"]


def test_an_attack_that_missed_its_known_leak_cannot_qualify_a_run(sweep, capsys):
    def miss(summary):
        summary["attacks"]["loss"]["controls"]["known_leak"]["found"] = False

    edit_summary(sweep / "0", miss)
    assert select(capsys, sweep, "--observer model --auc 0.6 --measured")["job"] == 3


def test_a_refuted_or_unfinished_run_is_never_chosen(sweep, capsys):
    edit_summary(
        sweep / "5", lambda summary: summary["attacks"].update(canary=audit_result(refuted=True))
    )
    (sweep / "1" / "summary.json").unlink()
    found = select(capsys, sweep, "--observer server --epsilon 100")
    assert found["job"] == 3
    assert "1 of 10 jobs did not finish, and are left out." in found["notes"]


BEYOND_THE_BOUND = membership_result("server", 0.9, bound=membership_bound(0.7), half_width=0.02)
WITHIN = membership_result("model", 0.5)
LEAKED = {
    **{"lower_bound": 0.3, "estimate": 0.3, "lower_guessing_accuracy": 0.9, "records": {}},
    **{"upper_bound": 0.1, "upper_guessing_accuracy": 0.6, "basis": "proven", "note": ""},
    "refuted": True,
}
REPLAYS = {
    **{"trials": 60, "rounds": 1, "confidence": 0.95, "region": "East", "knowledge": ""},
    **{"maximum": 0.5, "ceiling": 0.4},
}


@pytest.mark.parametrize(
    "results",
    [
        {"attacks": {"canary": audit_result(noise_as_claimed=False)}},
        {"attacks": {"lira": BEYOND_THE_BOUND}},
        {
            "attacks": {
                "lira": {**WITHIN, "observers": {"model": WITHIN, "server": BEYOND_THE_BOUND}}
            }
        },
        {"leakage": {**REPLAYS, "observers": {"server": LEAKED}}},
    ],
)
def test_one_contradicted_seed_rules_out_its_protection(sweep, capsys, results):
    assert select(capsys, sweep, "--epsilon 100")["job"] == 2
    edit_summary(sweep / "8", lambda summary: summary.update(results))
    assert read_selection(Sweep.open(sweep)) is None
    found = select(capsys, sweep, "--epsilon 100")
    assert found["job"] == 3
    assert [each["jobs"] for each in found["candidates"] if each["refuted"]] == [[2, 5, 8]]


def test_the_frontier_draws_no_bound_for_a_failed_audit(sweep):
    audit = audit_result(noise_as_claimed=False)
    edit_summary(sweep / "9", lambda summary: summary["attacks"].update(canary=audit))
    text = charts(Sweep.open(sweep))[0].description
    assert "z=50 (refuted) (nothing proven" in text and text.count("refuted") == 1


def test_the_choice_is_kept_and_marked_until_nothing_qualifies(sweep, capsys):
    def bold_rows():
        (costs,) = [each for each in charts(Sweep.open(sweep)) if each.name == "frontier_costs"]
        ticks = [tick for axes in costs.figure.axes for tick in axes.get_yticklabels()]
        return {tick.get_text().split()[1] for tick in ticks if tick.get_fontweight() == "bold"}

    select(capsys, sweep, "--leakage 0.01")
    assert read_selection(Sweep.open(sweep)).job == 3
    assert bold_rows() == {"z=50"}
    assert main(["select", str(sweep), "--epsilon", "0.001"]) == 1
    assert "The closest is dp_sgd z=50" in capsys.readouterr().err
    assert read_selection(Sweep.open(sweep)).job is None
    assert bold_rows() == set()


def test_the_charts_keep_the_grounds_apart(trained):
    found = {chart.name: chart for chart in charts(Sweep.open(trained))}
    server, model = found["frontier_server"], found["frontier_model"]
    assert "none (nothing proven, at least 0." in server.description
    assert "none + ckks (0 by assumption, not tested)" in server.description
    assert "none + ckks (nothing proven, not tested)" in model.description
    assert b"0 by assumption" in server.render("svg")
    assert b"lower bounds not tested" in model.render("svg")


def test_a_sweep_without_an_unprotected_run_is_ranked_by_accuracy(tmp_path, capsys):
    jobs = [["mechanism=sparse", "mechanism.share=0.001"], ["mechanism=sparse"]]
    sweep = make_sweep(tmp_path / "sweep", [[*job, "aggregation=ckks"] for job in jobs])
    found = select(capsys, sweep, "--observer server --epsilon 1")
    accuracies = [job.summary.utility.accuracy for job in Sweep.open(sweep).jobs]
    assert accuracies[1] > accuracies[0]
    assert (found["job"], found["selected"]["utility_loss"]) == (1, None)


@pytest.mark.parametrize("other", ["dataset=adult", "dataset.rows=700"])
def test_a_sweep_over_different_data_is_refused(tmp_path, capsys, other):
    sweep = make_sweep(tmp_path / "sweep", [["mechanism=none"], ["mechanism=none", other]], ())
    assert main(["select", str(sweep), "--epsilon", "1"]) == 1
    assert "different data" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no budget"),
        ("--epsilon 1 --measured", "does not go with"),
        ("--tpr 20% --fpr 5% --measured", "not scored at 5%"),
        ("--epsilon -1", "Nothing can meet"),
        ("--epsilon 1 --delta 2", "delta cannot be"),
    ],
)
def test_mistakes_get_one_message(trained, capsys, words, message):
    assert main(["select", str(trained), *words.split()]) == 1
    assert message in capsys.readouterr().err


def test_every_protection_of_the_frontier_runs_on_every_seed():
    content = yaml.safe_load((REPOSITORY / "conf/experiment/frontier.yaml").read_text())
    lines = content["experiment"]["jobs"]
    first = [line for line in lines if not line.startswith("seed=")]
    assert [line[line.index("mechanism=") :] for line in lines if line not in first] == first


@pytest.mark.drill
def test_the_frontier_experiment_completes(tmp_path, capsys):
    words = ["dataset.rows=1400", "train.rounds=2", "seed=0", "leakage.trials=20", "attacks=[]"]
    assert main(["run", "experiment=frontier", *words, f"out={tmp_path / 'sweep'}"]) == 0
    found = protections(Sweep.open(tmp_path / "sweep"))
    assert len(found) == 14 and all(each.loss and each.measured_leakage("region") for each in found)
