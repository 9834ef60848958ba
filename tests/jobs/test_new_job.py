"""A job that is defined outside the source runs everywhere, is charged, and resumes."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploy import federations
from deploy.federations import BUDGET, NAMES, LoopbackFederation
from deploy.processes import background, isolated, server
from dp_accounting import get_epsilon_gaussian
from jobs import fullest
from jobs.fullest import Fullest
from support import loopback_only

from fedpriv.app import engines
from fedpriv.app.processes import free_port
from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.overrides import with_values
from fedpriv.datasets.load import load_region
from fedpriv.datasets.schema_file import read_schema
from fedpriv.deploy.coordinator.preflight import deployment
from fedpriv.deploy.coordinator.session import connect
from fedpriv.deploy.kits import roster
from fedpriv.privacy.accounting import epsilon
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.queries.query import KINDS
from fedpriv.store import truth
from fedpriv.store.run import Manifest, SavedRun

SCHEMA = """\
format: 1
inferred: false
region: {column: region}
features:
  - {name: age, kind: number, min: 0, max: 80, missing: false}
"""
REGIONS, STDDEV = NAMES[:3], 5.0
OWN = GaussianNoise(noise_multiplier=STDDEV)
WAYS = {
    "plain": ("plain", OWN),
    "pinned": ("pinned", OWN),
    "shared noise": ("pinned", OWN.replace(summed=3, colluders=1)),
}
POLICY = BUDGET.replace(
    aggregations=["plain", "pinned"], mechanisms=["distributed"], questions=["quarters"]
)
each_way = pytest.mark.parametrize("way", WAYS)


def staff(region):
    """Most are from 45 to 50 years old, which is from 0.125 to 0.25 as an input."""
    ages = np.random.default_rng(list(region.encode())).uniform(0, 80, 400)
    ages[:300] = 47
    return pd.DataFrame({"region": region, "age": ages.round(1)})


@pytest.fixture(autouse=True)
def _without_a_target(monkeypatch):
    monkeypatch.setattr(federations, "SCHEMA", SCHEMA)
    monkeypatch.setattr(federations, "staff", staff)
    Path("schema.yaml").write_text(SCHEMA)


def new_run(way, origin, out="run"):
    schema = read_schema(Path("schema.yaml"))
    values = {"aggregation": WAYS[way][0], "randomness": "secure", "federation.timeout": 300}
    manifest = Manifest(
        origin=origin,
        settings=with_values({}, values),
        table_schema=schema,
        sizes=dict.fromkeys(REGIONS, 400),
        fingerprint="",
        rows=1200,
        test_rows={},
    )
    with SavedRun.create(Path(out).resolve(), manifest) as run:
        for name in REGIONS if origin == "simulation" else ():
            truth.save_region(run, load_region(staff(name), schema, name, 0, 0.0))
    return run


def killed_in_its_second_round(way, complete):
    """SIGKILL ends the server when the regions have answered, before it has saved the round."""

    class Doomed(Fullest):
        def take(self, finished):
            if self.counts:
                os.kill(os.getpid(), signal.SIGKILL)
            super().take(finished)

    job = Doomed(REGIONS, WAYS[way][1])
    child = multiprocessing.get_context("fork").Process(target=complete, args=(job,))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


def assert_found_and_charged(run, way, complete):
    complete(job := Fullest(REGIONS, WAYS[way][1]))
    assert job.result() == (0.125, 0.25)
    ages = pd.concat(map(staff, REGIONS))["age"]
    exact = [np.histogram(ages, 4, span)[0] for span in ((0, 80), (40, 60))]
    errors = np.abs(np.array(job.counts) - exact)
    assert 0.5 < errors.max() < 6 * STDDEV * np.sqrt(3)
    assert [each.low for each in run.log().released()["East"]] == [-1, 0]
    for event in run.log().events(REGIONS).values():
        expected = get_epsilon_gaussian(STDDEV / np.sqrt(2), 1e-5)
        assert epsilon(event, 1e-5) == pytest.approx(expected, rel=0.01)


def assert_in_the_ledgers(federation, run):
    for kit in federation.regions.values():
        spends = [each for each in kit.ledger().spends() if each.purpose.run == run.manifest.id]
        assert [(each.purpose.kind, each.purpose.round) for each in spends] == [
            ("quarters", 1),
            ("quarters", 2),
        ]
        assert [each.cost for each in spends] == pytest.approx(
            [spends[0].order / 2 / STDDEV**2] * 2
        )


def new_federation(folder, **more):
    federation = LoopbackFederation.create(folder, 3, POLICY, test_share=0.0, **more)
    roster.pin_all(federation.regions)
    return federation


def test_it_takes_under_sixty_lines():
    assert len(Path(fullest.__file__).read_text().splitlines()) < 60


@each_way
@pytest.mark.parametrize("killed", [False, True])
def test_in_this_process(way, killed):
    run = new_run(way, "simulation")
    if killed:
        killed_in_its_second_round(way, lambda job: engines.complete_here(run, job))
    assert_found_and_charged(run, way, lambda job: engines.complete_here(run, job))
    assert len(run.log().requests) == 2 + killed


@each_way
def test_behind_the_regions_own_policies_and_ledgers(way, tmp_path, capsys):
    federation, run = new_federation(tmp_path), new_run(way, "deployment")

    def complete(job):
        with federation.connect() as grid:
            deployment(run).complete(job, grid)

    killed_in_its_second_round(way, complete)
    assert_found_and_charged(run, way, complete)
    assert_in_the_ledgers(federation, run)
    assert main(["deploy", "ledger", str(federation.regions["East"].folder)]) == 0
    assert "quarters" in capsys.readouterr().out


def test_a_node_that_has_lost_its_answer_is_asked_in_a_new_round_and_charged_for_it(tmp_path):
    federation, run = new_federation(tmp_path), new_run("plain", "deployment")

    def complete(job):
        with federation.connect() as grid:
            deployment(run).complete(job, grid)

    killed_in_its_second_round("plain", complete)
    with federation.regions["East"].ledger()._opened() as database:
        database.execute("DELETE FROM replies")
        database.commit()
    complete(job := Fullest(REGIONS, OWN))
    assert job.result() == (0.125, 0.25)
    for name, kit in federation.regions.items():
        assert run.log().released()[name].total() == len(kit.ledger().spends()) == 3


def test_a_node_refuses_a_kind_that_it_lacks_and_a_question_past_its_budget(tmp_path, monkeypatch):
    federation, run = new_federation(tmp_path), new_run("plain", "deployment")
    with federation.connect() as grid:
        with pytest.raises(FedprivError, match="privacy budget"):
            deployment(run).complete(Fullest(REGIONS, GaussianNoise(noise_multiplier=0.1)), grid)
        monkeypatch.delitem(KINDS, "quarters")
        with pytest.raises(FedprivError, match="cannot read"):
            deployment(new_run("plain", "deployment", "other")).complete(
                Fullest(REGIONS, OWN), grid
            )
    assert not any(kit.ledger().spends() for kit in federation.regions.values())


APP = """\
from flwr.serverapp import ServerApp
from fullest import Fullest

from fedpriv.app.client import build_app
from fedpriv.app.server import simulation
from fedpriv.app.simulated import SimulatedRegion
from fedpriv.privacy.terms import GaussianNoise
from fedpriv.store.run import SavedRun


def open_region(context, request):  # makes Ray's workers import this file, and so the query
    return SimulatedRegion.open(context, request)


client = build_app(open_region)
server = ServerApp()


@server.main()
def main(grid, context):
    for folder, noise in {runs!r}.items():
        run = SavedRun.open(folder)
        simulation(run).complete(Fullest(run.manifest.names, GaussianNoise(**noise)), grid)
"""
PROJECT = """\
[project]
name = "fullest"
version = "1.0.0"
description = "A job of its own"
dependencies = []

[tool.flwr.app]
publisher = "tests"
components = {serverapp = "own:server", clientapp = "own:client"}
"""


@pytest.mark.drill
def test_under_flwr_run_it_resumes_what_was_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
    runs = {way: new_run(way, "simulation", way) for way in WAYS}
    killed_in_its_second_round("pinned", lambda job: engines.complete_here(runs["pinned"], job))
    Path("app").mkdir()
    shutil.copy(fullest.__file__, "app")
    noises = {str(run.path): WAYS[way][1].to_dict() for way, run in runs.items()}
    Path("app/own.py").write_text(APP.format(runs=noises))
    Path("app/pyproject.toml").write_text(PROJECT)
    flwr = [sys.executable, "-m", "fedpriv.app.offline_flwr", "run", "app", "--stream"]
    done = subprocess.run(loopback_only(flwr), capture_output=True, text=True)
    for way, run in runs.items():
        saved = run.saved_rounds(Fullest.folder, run.log())
        assert len(saved) == 2, done.stdout + done.stderr
        assert_found_and_charged(run, way, lambda job, saved=saved: job.resume(saved))


NODE = """\
import sys
sys.path.insert(0, sys.argv[1])
import fullest
from fedpriv.cli.main import main
sys.exit(main(["deploy", "node", sys.argv[2]]))
"""


@pytest.mark.drill
@isolated
def test_on_real_nodes_it_resumes_what_was_killed(tmp_path):
    federation = new_federation(tmp_path, port=free_port())
    with server(federation.coordinator), contextlib.ExitStack() as nodes:
        for kit in federation.regions.values():
            node = [sys.executable, "-c", NODE, Path(fullest.__file__).parent, kit.folder]
            nodes.enter_context(background(node, kit.folder / "log.txt"))
        for way in WAYS:
            run = new_run(way, "deployment", way)

            def complete(job, run=run):
                with connect(federation.coordinator) as grid:
                    deployment(run).complete(job, grid)

            killed_in_its_second_round(way, complete)
            assert_found_and_charged(run, way, complete)
            assert_in_the_ledgers(federation, run)
