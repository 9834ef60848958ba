"""PrivateFedAvg and client_app in a user's own Flower app."""

import itertools
import math
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from flwr.app import Array, ArrayRecord, Context, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy
from manual.pages import DOCS, commands, fenced
from opacus.accountants import PRVAccountant
from support import loopback_only, releases, unpack_stored

import fedpriv
from fedpriv.app.local_grid import LocalGrid
from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.core.schema_cost import SchemaCost
from fedpriv.runs.guarantees import privacy
from fedpriv.store.ledger import Ledger
from fedpriv.store.run import SavedRun

SIZES = {"East": 1000, "North": 1000, "West": 1000}
QUIET = {"mechanism": "none", "train.rounds": 3, "train.batch_size": 1000, "model.hidden": [4]}


@pytest.fixture(autouse=True)
def _the_manuals_files(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    blocks = dict(fenced(DOCS / "flower.md"))
    for kind, name in {
        "yaml": "schema.yaml",
        "python": "offices.py",
        "toml": "pyproject.toml",
    }.items():
        Path(name).write_text(blocks[kind], encoding="utf-8")
    for name in SIZES:
        staff(name).to_csv(f"{name}.csv", index=False)


def staff(name):
    age = np.random.default_rng(list(name.encode())).integers(18, 71, 1000)
    return pd.DataFrame({"age": age, "quit": np.where(age > 44, "yes", "no")})


def grid(names=tuple(SIZES), schema="schema.yaml", folder=None, wrap=lambda app: app, **budget):
    def load(context):
        return (name := names[context.node_config["partition-id"]]), staff(name)

    app = fedpriv.client_app(schema, load, folder, **budget or {"epsilon": "unlimited"})
    return LocalGrid(wrap(app), len(names))


def flat(result):
    return np.concatenate([array.numpy().ravel() for array in result.arrays.values()])


def assert_the_manuals_output(printed):
    assert "ε = 1.00" in printed
    assert re.search(r"0\s+no\b.*\n.*1\s+yes\b", printed)


def test_the_manuals_app_trains_without_a_folder_and_gives_its_epsilon(capsys):
    before, app = set(Path().rglob("*")), runpy.run_path(str(Path("offices.py").resolve()))

    def node(message, context):
        config = {"data": "."}
        return app["client"](
            message, Context(1, context.node_id, context.node_config, RecordDict(), config)
        )

    app["server"](LocalGrid(node, 3), Context(1, 1, {}, RecordDict(), {}))
    assert_the_manuals_output(capsys.readouterr().out)
    assert set(Path().rglob("*")) == before


@pytest.mark.drill
def test_the_manuals_app_under_flwr_run(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "home/flwr"))
    ((_, *words),) = commands(DOCS / "flower.md")
    flwr = [sys.executable, "-m", "fedpriv.app.offline_flwr"]
    options = [word.replace("/srv/staff", str(tmp_path)) for word in words]
    done = subprocess.run(loopback_only([*flwr, *options]), capture_output=True, text=True)
    assert_the_manuals_output(done.stdout + done.stderr)


def test_epsilon_counts_each_round_that_was_asked_as_opacus_would():
    settings = {"mechanism.noise_multiplier": 1.5, "train.rounds": 5, "train.batch_size": 100}
    strategy = fedpriv.PrivateFedAvg("schema.yaml", SIZES, settings)
    assert isinstance(strategy, Strategy) and strategy.epsilon == 0
    for rounds in (2, 5):
        strategy.start(grid(), num_rounds=rounds)
        accountant = PRVAccountant()
        accountant.history = [(1.5, 0.1, 10 * rounds)]
        assert strategy.epsilon == pytest.approx(accountant.get_epsilon(1e-5), rel=0.02)


def test_the_noise_that_is_accounted_arrives_and_never_repeats():
    settings = {"mechanism.noise_multiplier": 50, "train.rounds": 1, "train.learning_rate": 0.1}
    settings |= {"train.batch_size": 100, "model.hidden": [400]}
    first, second = (
        flat(fedpriv.PrivateFedAvg("schema.yaml", SIZES, settings).start(grid())) for _ in range(2)
    )
    expected = 50 * 0.1 / 100 * math.sqrt(10) / math.sqrt(3) * math.sqrt(2)
    assert np.std(first - second) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("aggregation", ["plain", "secure"])
def test_flowers_own_loop_drives_it_to_the_same_model(aggregation):
    ours = fedpriv.PrivateFedAvg("schema.yaml", SIZES, QUIET).start(grid())
    strategy = fedpriv.PrivateFedAvg("schema.yaml", SIZES, {**QUIET, "aggregation": aggregation})
    theirs = Strategy.start(strategy, grid(folder="secrets"), ArrayRecord(), 3)
    np.testing.assert_allclose(flat(theirs), flat(ours), atol=1e-5)
    assert strategy.epsilon == math.inf
    assert [each["num-regions"] for each in ours.train_metrics_clientapp.values()] == [3, 3, 3]


def test_initial_arrays_and_an_evaluation_on_the_server():
    strategy, seen = fedpriv.PrivateFedAvg("schema.yaml", SIZES, QUIET), []
    zeros = ArrayRecord(
        {k: Array(0 * v.numpy()) for k, v in strategy.start(grid(), num_rounds=0).arrays.items()}
    )
    result = strategy.start(
        grid(),
        zeros,
        evaluate_fn=lambda number, _: seen.append(number) or MetricRecord({"n": number}),
    )
    assert not result.arrays["0.weight"].numpy().any()  # dead units stay dead
    assert seen == list(result.evaluate_metrics_serverapp) == [0, 1, 2, 3]


def test_a_stopped_run_goes_on_from_its_folder_and_gets_a_report():
    def failing_in_round_two(app):
        return lambda message, context: (
            1 / 0 if '"round":2' in str(message.content.get("request")) else app(message, context)
        )

    settings = {"train.rounds": 3, "model.hidden": [4]}
    strategy = fedpriv.PrivateFedAvg("schema.yaml", SIZES, settings, out="run")
    with pytest.raises(fedpriv.FedprivError, match=r"Round 2 has 0 of the 3.*`start`"):
        strategy.start(grid(wrap=failing_in_round_two))
    again = fedpriv.PrivateFedAvg(out="run")
    again.start(grid())
    assert set(releases(SavedRun.open("run")).values()) == {4}
    assert main(["resume", "run"]) == 0
    run, rows = fedpriv.open_run("run"), staff("East")
    assert run.summary["privacy"]["epsilon"] == again.epsilon
    pd.testing.assert_frame_equal(run.predict(rows), again.predict(rows))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            lambda: grid(("East", "North", "Wset")),
            r"West is not connected \(a node says that it is Wset",
        ),
        (lambda: grid(("East", "North", "North")), "Two nodes say that they are North"),
        (lambda: grid(schema="other.yaml"), "has another schema"),
    ],
)
def test_nodes_that_do_not_fit_stop_the_run_before_anything_is_spent(nodes, message):
    Path("other.yaml").write_text(Path("schema.yaml").read_text().replace("70", "80"))
    strategy = fedpriv.PrivateFedAvg("schema.yaml", SIZES)
    with pytest.raises(fedpriv.FedprivError, match=message):
        strategy.start(nodes())
    assert strategy.epsilon == 0


@pytest.mark.parametrize(
    ("regions", "settings", "start", "message"),
    [
        ({}, {}, {}, "needs a schema and the regions"),
        (["East", "West"], {}, {}, "needs a schema and the regions"),
        ({"East": 0}, {}, {}, "above 0"),
        (SIZES, {"randomness": "seeded"}, {}, "does not apply"),
        (SIZES, {"aggregation": "ckks"}, {}, "never gets the model"),
        (SIZES, {"aggregation": "secure", "aggregation.min_regions": 2}, {}, "fewer than 3"),
        (SIZES, {"train.rounds": 2}, {"num_rounds": 3}, "planned for 2 rounds"),
        (SIZES, {}, {"initial_arrays": ArrayRecord([np.zeros(3)])}, "not those of this model"),
    ],
)
def test_a_mistake_is_named(regions, settings, start, message):
    with pytest.raises(fedpriv.FedprivError, match=message):
        fedpriv.PrivateFedAvg("schema.yaml", regions, settings).start(grid(), **start)


def test_a_drafted_schema_is_refused_at_both_ends():
    Path("schema.yaml").write_text(Path("schema.yaml").read_text().replace("false", "true"))
    for make in (grid, lambda: fedpriv.PrivateFedAvg("schema.yaml", SIZES)):
        with pytest.raises(fedpriv.FedprivError, match="read off private rows"):
            make()


def test_a_run_of_the_commands_is_not_taken_over():
    unpack_stored("runs-1")
    with pytest.raises(fedpriv.FedprivError, match="fedpriv resume"):
        fedpriv.PrivateFedAvg(out="halfway")


def test_a_round_of_some_regions_waits_for_nodes_that_are_late(monkeypatch):
    late, looks = grid(), itertools.count()
    everyone = late.get_node_ids()
    # With this seed the round asks one region, and it is not the first to connect.
    monkeypatch.setattr(late, "get_node_ids", lambda: everyone[: 1 + next(looks)])
    settings = {**QUIET, "train.rounds": 1, "federation.fraction": 0.3, "seed": 1}
    fedpriv.PrivateFedAvg("schema.yaml", SIZES, settings).start(late)
    assert next(looks) > 1


def test_a_secure_round_that_was_interrupted_succeeds_at_the_next_try(monkeypatch):
    nodes = grid()
    strategy = fedpriv.PrivateFedAvg("schema.yaml", SIZES, {**QUIET, "aggregation": "secure"})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(strategy, "aggregate_train", lambda *_: 1 / 0)
        strategy.start(nodes)
    assert list(strategy.start(nodes).train_metrics_clientapp) == [1, 2, 3]


def ledger_folder(name="East"):
    (folder,) = (files.state_folder() / "regions").glob(f"{name.lower()}-*")
    return folder


def charged():
    return len(Ledger(ledger_folder() / "ledger.sqlite").spends())


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({}, "epsilon=2"),
        ({"epsilon": math.inf}, "epsilon cannot be"),
        ({"epsilon": 1, "policy": {"mechanisms": ["none"]}}, "no budget can pay"),
        ({"epsilon": 1, "policy": {"epsilon": "unlimited"}}, "cannot set epsilon"),
        ({"epsilon": 1, "ledgers": "here"}, "absolute path"),
    ],
)
def test_a_node_needs_a_sound_budget_of_its_own(budget, message):
    with pytest.raises(fedpriv.FedprivError, match=message):
        fedpriv.client_app("schema.yaml", None, **budget)


@pytest.mark.parametrize("asks_first", [True, False])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mechanism": "none"}, "does not allow mechanism=none"),
        ({"mechanism.noise_multiplier": 0}, "without noise"),
        ({"mechanism.noise_multiplier": 0.5, "train.rounds": 1}, "would fit"),
    ],
)
def test_too_little_noise_is_refused_and_costs_nothing(monkeypatch, settings, message, asks_first):
    if not asks_first:  # as a server that does not care
        monkeypatch.setattr("fedpriv.strategies.own_nodes.require_allowed", lambda *_: None)
        monkeypatch.setattr("fedpriv.strategies.own_nodes.require_affordable", lambda *_: None)
    with pytest.raises(fedpriv.FedprivError, match=message):
        fedpriv.PrivateFedAvg("schema.yaml", SIZES, settings).start(grid(epsilon=1))
    assert charged() == 0


def test_a_budget_outlasts_the_app_and_the_schema_and_a_refusal_says_what_fits(capsys):
    def train(epsilon):
        settings = {"mechanism.epsilon": epsilon, "train.rounds": 2, "train.batch_size": 1000}
        fedpriv.PrivateFedAvg("schema.yaml", SIZES, settings).start(grid(epsilon=1))

    train(0.7)
    Path("schema.yaml").write_text(Path("schema.yaml").read_text().replace("70", "80"))
    with pytest.raises(fedpriv.FedprivError, match="Nothing was spent") as refused:
        train(0.7)
    assert charged() == 2
    train(float(re.search(r"epsilon=(\S+) would fit", refused.value.fix)[1]))
    assert main(["deploy", "ledger", str(ledger_folder())]) == 0
    assert float(re.search(r"(\S+)% is left", capsys.readouterr().out)[1]) < 3
    (ledger_folder() / "ledger.sqlite").unlink()
    with pytest.raises(fedpriv.FedprivError, match="ledger is damaged"):
        train(0.1)


def test_a_process_for_each_message_reads_the_rows_only_to_greet_and_when_paid():
    loads = []

    def load(context):
        loads.append(1)
        return "East", staff("East")

    def node(message, context):
        return fedpriv.client_app("schema.yaml", load, epsilon=4)(message, context)

    settings = {"mechanism.epsilon": 1, "train.rounds": 2, "train.batch_size": 1000}
    fedpriv.PrivateFedAvg("schema.yaml", {"East": 1000}, settings).start(LocalGrid(node, 1))
    assert (len(loads), charged()) == (3, 2)


@pytest.mark.parametrize("mu", [None, 0.5])
def test_epsilon_includes_the_draft_as_the_saved_run_does(mu):
    cost = SchemaCost(epsilon=2.0, delta=1e-6, draft="abc", mu=mu)
    drafted = yaml.safe_dump({"cost": cost.to_dict(), "drafted": cost.checksum})
    Path("schema.yaml").write_text(Path("schema.yaml").read_text() + drafted)
    settings = {"mechanism.noise_multiplier": 6, "train.rounds": 2, "train.batch_size": 1000}
    strategy = fedpriv.PrivateFedAvg("schema.yaml", SIZES, settings, out="run")
    strategy.start(grid(epsilon=6))
    assert strategy.epsilon == privacy(SavedRun.open("run")).epsilon > 2.1
    assert charged() == 3
