"""Long drills with real processes: the manual from start to end, and one fault after another."""

import concurrent.futures
import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploy.federations import BUDGET, UNLIMITED, LoopbackFederation, edit, settings
from deploy.processes import (
    PATIENCE,
    background,
    command,
    isolated,
    living,
    nodes,
    server,
    service,
    signal_family,
    until,
)
from support import fedpriv_command

from fedpriv.app.processes import child_environment, free_port
from fedpriv.cli.config import settings_from
from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.datasets import bundled
from fedpriv.deploy.coordinator import preflight, superlink
from fedpriv.deploy.coordinator import submit as deployed
from fedpriv.deploy.coordinator.session import connect
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import CoordinatorKit, RegionKit
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete
from fedpriv.store.observers import observe
from fedpriv.store.run import SavedRun

pytestmark = pytest.mark.drill

NOISY = ("mechanism.epsilon=1", f"federation.timeout={PATIENCE}")


def deploy(*arguments):
    assert main(["deploy", *map(str, arguments)]) == 0


def rounds_done(folder="run"):
    return SavedRun.open(folder).finished_rounds() if Path(folder, "run.json").exists() else -1


def doomed(step, number, *words):
    return [sys.executable, Path(__file__).with_name("doomed.py"), step, number, "deploy", *words]


@contextlib.contextmanager
def submitting(kit, *words):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool.submit(deployed.submit, kit, settings("run", *words))


def log_of(kit):
    return (kit.folder / "log.txt").read_text()


@isolated
def test_seven_nodes_by_the_manual_give_the_simulations_model(tmp_path):
    table = pd.read_csv(bundled.table_path("opinion"), dtype=str, keep_default_na=False)
    names, schema = sorted(table["region"].unique()), bundled.schema_path("opinion")
    Path("data").mkdir()
    address = f"localhost:{free_port()}"
    deploy(
        "init", "kits", "--server", address, "--schema", schema, "--epsilon", 2, "--regions", *names
    )
    coordinator = CoordinatorKit.open(Path("kits/coordinator"))
    kits = {kit.config().region: kit for kit in map(RegionKit.open, Path("kits/regions").iterdir())}
    with server(coordinator):
        for name, kit in kits.items():
            table[table["region"] == name].to_csv(f"data/{name}.csv", index=False)
            edit(kit.policy_file, epsilon="unlimited", mechanisms=["none"])
            deploy("join", kit.folder, f"data/{name}.csv", "--test-seed", 0)
            deploy("admit", coordinator.folder, name, kit.public_key)
            deploy("check", kit.folder)
        words = ["mechanism=none", "train.rounds=3", "trainer=fused"]
        with nodes(kits):
            command("submit", coordinator.folder, *words, "out=run")
            assert command("status", coordinator.folder).count("connected") == 7
    assert len(kits) == 7
    source = ["dataset=table", "dataset.path=data", f"dataset.schema={schema}"]
    simulation = create_run(settings_from([*words, *source, "attacks=[]", "out=simulation"]))
    accuracy = complete(simulation).to_dict()["utility"]["accuracy"]
    assert np.array_equal(SavedRun.open("run").round(3).model, simulation.round(3).model)
    reported = json.loads(Path("run/summary.json").read_text())["utility"]
    assert reported["accuracy"] == pytest.approx(accuracy)
    assert reported["accuracy"] > reported["majority_accuracy"] + 0.1
    assert Path("run/report.html").exists()


@isolated
def test_a_kill_at_each_step_of_a_round_is_paid_for_and_resumes(tmp_path):
    federation = LoopbackFederation.create(tmp_path, regions=1, port=free_port())
    coordinator, east = federation.coordinator, federation.regions["East"]
    released, log = east.folder / "released.txt", east.folder / "log.txt"
    released.touch()

    def assert_paid_for(rounds):
        assert federation.rounds_charged("East") == rounds
        assert len(set(released.read_text().split())) <= len(rounds)

    def carry_on():
        """Until the run is finished, whatever stops it."""
        with contextlib.suppress(RunStopped):
            deployed.submit(coordinator, settings("run", *NOISY, "train.rounds=6"))
        while rounds_done() < 5:
            with contextlib.suppress(RunStopped):
                deployed.resume(coordinator, SavedRun.open("run"))

    # Round n dies at step n. Only a reply that was paid for and not yet stored is paid twice.
    steps = {
        "received": [],
        "charged": [1, 2],
        "computed": [1, 2, 2, 3],
        "stored": [1, 2, 2, 3, 3, 4],
        "sent": [1, 2, 2, 3, 3, 4, 5],
    }
    with concurrent.futures.ThreadPoolExecutor() as pool, server(coordinator) as running:
        training = pool.submit(carry_on)
        for number, (step, rounds) in enumerate(steps.items(), 1):
            with background(doomed(step, number, "node", east.folder), log) as node:
                assert node.wait(PATIENCE) == -signal.SIGKILL
            assert_paid_for(rounds)
        # The server learns of the last death only when the node signs in again.
        until(lambda: rounds_done() == 5)
        deploy("check", east.folder)
        training.result(PATIENCE)
        with background(doomed("never", 0, "node", east.folder), log):
            resume = ("submit", coordinator.folder, "--resume", "run")
            with background(doomed("gathered", 6, *resume), log) as submit:
                assert submit.wait(PATIENCE) == -signal.SIGKILL
            assert rounds_done() == 5
            assert_paid_for([*rounds, 6])
            command(*resume)
        assert running.poll() is None
    assert rounds_done() == 6
    assert_paid_for([*rounds, 6])
    lines = released.read_text().split()
    # Six updates, one of them sent twice, and then the tables for calibration and scores.
    tables = [spend for spend in east.ledger().spends() if spend.purpose.kind != "training"]
    assert (len(lines), len(set(lines)), len(tables)) == (9, 8, 2)


@isolated
def test_a_frozen_a_revoked_and_an_absent_node_and_a_superlink_restart(tmp_path):
    federation = LoopbackFederation.create(tmp_path, regions=3, port=free_port())
    coordinator, kits = federation.coordinator, federation.regions
    with nodes({name: kits[name] for name in ("East", "North")}) as started:
        with server(coordinator) as first:
            with connect(coordinator) as grid:
                preflight.wait_for(grid, ["East", "North"], 2, PATIENCE)
            with pytest.raises(FedprivError, match="South is not connected"):
                deployed.submit(coordinator, settings("run", NOISY[0], "federation.timeout=20"))
            words = (NOISY[0], "train.rounds=8", "federation.quorum=1", "federation.timeout=20")
            with submitting(coordinator, *words) as training:
                until(lambda: rounds_done() >= 1)
                signal_family(started["North"], signal.SIGSTOP)
                until(lambda: rounds_done() > 1 and SavedRun.open("run").rounds()[-1].failures)
                signal_family(started["North"], signal.SIGCONT)
                before = [saved.model for saved in SavedRun.open("run").rounds()]
                signal_family(first, signal.SIGKILL)
                with pytest.raises(RunStopped, match=r"server is not running.*--resume"):
                    training.result(PATIENCE)
        with socket.create_server(("127.0.0.1", coordinator.config().listen.port)) as broken:
            broken.settimeout(PATIENCE)  # a server that dies in the middle of each handshake
            while not all(
                "Waiting for it" in log_of(kits[name]).split("Answered")[-1] for name in started
            ):
                with broken.accept()[0] as connection:
                    connection.recv(2**16)
        run = SavedRun.open("run")
        assert "did not reply" in run.round(len(before) - 1).failures["North"]
        with server(coordinator):
            with connect(coordinator) as grid:
                assert len(preflight.wait_for(grid, run.recipe.names, 2, PATIENCE)) == 2
            with concurrent.futures.ThreadPoolExecutor() as pool:
                training = pool.submit(deployed.resume, coordinator, run)
                until(lambda: rounds_done() >= len(before))
                superlink.revoke(coordinator, "North")
                training.result(PATIENCE)
            assert started["North"].wait(PATIENCE) == 1
            assert "does not accept this node's key" in log_of(kits["North"])
            shown = " ".join(command("status", coordinator.folder).split())
            assert "East connected" in shown and "North revoked" in shown
            assert "South never connected" in shown
    assert list(run.round(len(before)).updates) == ["East", "North"]
    assert run.round(8).failures == {"North": "is not connected"}
    assert all(map(np.array_equal, before, (saved.model for saved in run.rounds())))
    assert federation.rounds_charged("East") == list(range(1, 9))


@contextlib.contextmanager
def small_disk(folder):
    """A file system of its own, which exists in this test's mount namespace alone."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], check=True)
    yield folder


@contextlib.contextmanager
def filled(disk):
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(3 * 2**20))
    yield
    (disk / "filler").unlink()


@isolated
def test_full_disks_stop_a_run_resumably_and_a_lost_ledger_stops_the_node(tmp_path):
    with small_disk(tmp_path / "region") as region, small_disk(tmp_path / "runs") as runs:
        federation = LoopbackFederation.create(tmp_path, regions=1, port=free_port())
        coordinator, out = federation.coordinator, runs / "run"
        east = RegionKit(shutil.move(federation.regions["East"].folder, region / "kit"))
        federation.regions["East"] = east
        deploy("restore", east.folder)
        start = background([east.folder / "start.sh"], tmp_path / "log.txt")
        with server(coordinator), start as node, concurrent.futures.ThreadPoolExecutor() as pool:
            training = pool.submit(
                deployed.submit, coordinator, settings(out, *NOISY, "train.rounds=8")
            )
            until(lambda: rounds_done(out) >= 1)
            with filled(region), pytest.raises(RunStopped, match=r"East refused: its ledger"):
                training.result(PATIENCE)
            done, run = rounds_done(out), SavedRun.open(out)
            assert len(federation.rounds_charged("East")) >= done
            training = pool.submit(deployed.resume, coordinator, run)
            until(lambda: rounds_done(out) > done)
            with filled(runs), pytest.raises(RunStopped, match=r"No space left.*--resume"):
                training.result(PATIENCE)
            deployed.resume(coordinator, run)
            assert len(run.rounds()) == 9
            east.ledger().path.unlink()
            with pytest.raises(FedprivError, match="East refused: its ledger is damaged"):
                deployed.submit(coordinator, settings("next", *NOISY))
            assert node.wait(PATIENCE) == 1
        assert "ledger.sqlite is missing" in (tmp_path / "log.txt").read_text()


@isolated
def test_secure_and_encrypted_aggregation_give_the_plain_model(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 3, UNLIMITED, free_port(), test_seed=0)
    first, *others = federation.regions.values()
    deploy("key", first.folder)
    for kit in others:
        deploy("key", kit.folder, first.ckks_key)
    words = ("mechanism=none", "train.rounds=2")
    plain = federation.submit("plain", *words).round(2).model
    with server(federation.coordinator), nodes(federation.regions):
        for name in ("secure", "ckks"):
            run = deployed.submit(
                federation.coordinator, settings(name, *words, f"aggregation={name}")
            )
            assert not run.round(2).updates
            deploy("attack", first.folder, name, "attacks=[loss]")
            assert np.allclose(observe(run, "model").final_model, plain, atol=1e-3)


@isolated
def test_flowers_own_supernode_is_refused_and_so_is_a_node_that_differs(tmp_path):
    federation = LoopbackFederation.create(tmp_path, regions=1, port=free_port())
    east = federation.regions["East"]
    keys.create_node_key(tmp_path / "unknown.key", tmp_path / "unknown.pub")
    keys.create_authority(tmp_path / "other.crt", tmp_path / "other.key")

    def stock_supernode(authority, key):
        words = [Path(sys.executable).with_name("flower-supernode"), "--isolation", "process"]
        words += ["--superlink", east.config().server, "--port", free_port()]
        words += ["--root-certificates", authority, "--auth-supernode-private-key", key]
        environment = child_environment(tmp_path / "home")
        done = subprocess.run(
            list(map(str, words)), env=environment, capture_output=True, text=True
        )
        assert done.returncode != 0
        return done.stdout + done.stderr

    with server(federation.coordinator):
        assert "[code: 2004]" in stock_supernode(east.ca_cert, tmp_path / "unknown.key")
        assert "CERTIFICATE_VERIFY_FAILED" in stock_supernode(tmp_path / "other.crt", east.key)
        before = living()
        with service(east) as node:
            until(lambda: "is connected" in log_of(east))
            assert "already running" in command("node", east.folder, fails=True)
            node.kill()
            until(lambda: living() <= before)
        east.schema_file.write_text(east.schema_file.read_text().replace("max: 70", "max: 71"))
        assert "another schema" in command("node", east.folder, fails=True)


@isolated
def test_the_demo_cleans_up_after_itself(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    assert "is left" in command("demo", "--regions", 2, "train.rounds=2", "out=run")
    assert json.loads(Path("run/summary.json").read_text())["privacy"]["epsilon"] <= 1
    demo = fedpriv_command("deploy", "demo", "--regions", 1, "train.rounds=50", "out=stopped")
    with background(demo, tmp_path / "log.txt") as interrupted:
        until(lambda: interrupted.poll() is not None or rounds_done("stopped") >= 1)
    assert interrupted.returncode == 130
    assert list(scratch.glob("fedpriv*")) == []


@isolated
def test_seven_nodes_share_the_noise_and_finish_without_one_that_dies_in_mid_round(tmp_path):
    policy = BUDGET.replace(mechanisms=["distributed"], aggregations=["pinned"])
    federation = LoopbackFederation.create(tmp_path, 7, policy, free_port())
    kits = federation.regions
    for kit in kits.values():
        deploy("roster", kit.folder)
    for kit in kits.values():
        deploy("roster", kit.folder, *(each.mask_card for each in kits.values()))
    words = ["mechanism=distributed", "model=additive", "train.rounds=6", "mechanism.epsilon=2"]
    with server(federation.coordinator), contextlib.ExitStack() as stack:
        for name, kit in kits.items():
            node = doomed("stored", 3 if name == "West" else 0, "node", kit.folder)
            stack.enter_context(background(node, kit.folder / "log.txt"))
        until(lambda: command("status", federation.coordinator.folder).count(" connected") == 7)
        said = command("submit", federation.coordinator.folder, *words, "out=run")
    run = SavedRun.open("run")
    assert "An attempt at round 3 is void" in said
    assert [len(saved.weights) for saved in run.rounds()[1:]] == [7, 7, 6, 6, 6, 6]
    for name, kit in kits.items():
        released = set((kit.folder / "released.txt").read_text().split())
        assert federation.rounds_charged(name) == (
            [1, 2, 3] if name == "West" else [1, 2, 3, 3, 4, 5, 6]
        )
        assert 2 <= len(released) <= len(kit.ledger().spends())
    assert json.loads(Path("run/summary.json").read_text())["privacy"]["epsilon"] > 2.05
