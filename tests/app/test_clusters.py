"""Hydra's launchers and a Ray cluster of two nodes, in a namespace that has loopback alone."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from sample_tables import staff
from support import SMALL, fedpriv_command, loopback_only

from fedpriv.app.processes import child_environment
from fedpriv.app.ray_cluster import ray_environment
from fedpriv.cli.main import main
from fedpriv.runs.sweeps.sweep import Sweep
from fedpriv.store.run import SavedRun

TABLE = ("dataset=table", "dataset.target=quit", "dataset.region=region", *SMALL[1:])
TABLE += ("dataset.schema=inferred", "randomness=seeded")
SWEEP = ("run", "-m", *TABLE, "mechanism.noise_multiplier=2,3,4")
HEAD = "127.0.0.1:6379"
# Kept to loopback, `ray start` adds no second node. Otherwise it looks for a route to the outside.
RAY_COMMAND = """
from ray._private import ray_constants, services
from ray.scripts import scripts
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: "127.0.0.1"
scripts.main()
"""


def assert_same_training(first, second):
    first, second = SavedRun.open(first), SavedRun.open(second)
    np.testing.assert_array_equal(first.round(3).model, second.round(3).model)


def assert_serial_results(folder):
    assert main([*SWEEP, "dataset.path=staff.csv", "out=serial"]) == 0
    serial, placed = Sweep.open("serial"), Sweep.open(folder)
    assert placed.spend() == serial.spend() and serial.spend().protected_runs == 3
    for one, other in zip(serial.jobs, placed.jobs, strict=True):
        assert_same_training(one.folder, other.folder)
        assert one.summary.utility == other.summary.utility


@pytest.mark.drill
@pytest.mark.parametrize(
    ("launcher", "plugin", "path"),
    [("ray", "ray", "~/staff.csv"), ("submitit_local", "submitit", "staff.csv")],
)
def test_a_launcher_gives_the_serial_results(launcher, plugin, path, tmp_path):
    pytest.importorskip(f"hydra_plugins.hydra_{plugin}_launcher")
    staff().to_csv("staff.csv", index=False)
    words = [*SWEEP, f"dataset.path={path}", f"hydra/launcher={launcher}", "out=placed"]
    done = subprocess.run(
        loopback_only(fedpriv_command(*words)),
        env={**os.environ, "HOME": str(tmp_path), "MPLCONFIGDIR": matplotlibs_cache()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert sorted(each.name for each in Path().glob("[!.]*")) == ["placed", "staff.csv"]
    assert_serial_results("placed")


def matplotlibs_cache():
    import matplotlib

    return matplotlib.get_cachedir()


def on_two_nodes(*commands):
    """Run `commands` on the head, which has no cores to give. So all work is the other node's.

    The nodes have scratch folders of their own, and share the current folder but for `head/`.
    """
    ray = shlex.join([sys.executable, "-c", RAY_COMMAND, "start", "--object-store-memory=80000000"])
    apart = 'mount -t tmpfs tmpfs "$TMPDIR" && mount -t tmpfs tmpfs head && cd /'
    script = [
        "mkdir head",
        f"{ray} --head --port 6379 --num-cpus 0 --include-dashboard false",
        "unshare -m sh -c " + shlex.quote(f"{apart} && {ray} --address {HEAD} --num-cpus 2"),
        f"export RAY_ADDRESS={HEAD}",
        *(f"({shlex.join(each)} 2> {n}.log; echo $? >> codes)" for n, each in enumerate(commands)),
    ]
    environment = child_environment(Path("home").resolve()) | {"MPLCONFIGDIR": matplotlibs_cache()}
    command = loopback_only(["sh", "-c", " && ".join(script)])
    with tempfile.TemporaryDirectory() as scratch:  # short enough for Ray's sockets
        environment["TMPDIR"] = scratch
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    logs = [Path(f"{n}.log").read_text() for n in range(len(commands))]
    assert "external connectivity" not in "".join([*logs, done.stdout, done.stderr])
    return list(zip(map(int, Path("codes").read_text().split()), logs, strict=True))


@pytest.mark.drill
def test_a_cluster_of_two_nodes_gives_the_serial_results_from_a_shared_disk():
    pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    staff().to_csv("staff.csv", index=False)
    run = ("run", *TABLE, "dataset.path=staff.csv", "mechanism.noise_multiplier=2", "engine=ray")
    sweep = (*SWEEP, "dataset.path=staff.csv", "hydra/launcher=ray")
    outcomes = on_two_nodes(
        fedpriv_command(*run, "out=run"),
        fedpriv_command(*sweep, "out=placed"),
        fedpriv_command(*run, "out=head/run"),
        fedpriv_command(*sweep, "out=head/placed"),
    )
    assert [code for code, _ in outcomes] == [0, 0, 1, 1], outcomes
    assert_serial_results("placed")
    assert_same_training("run", "serial/0")
    for _, log in outcomes[2:]:
        assert "disk that every machine" in log and "Traceback" not in log, log


def test_a_cluster_that_does_not_answer_is_named(monkeypatch, capsys):
    def refuse(address, timeout):
        raise ConnectionRefusedError

    monkeypatch.setattr("socket.create_connection", refuse)
    monkeypatch.setenv("RAY_ADDRESS", HEAD)
    assert main(["run", *SMALL, "engine=ray", "out=run"]) == 1
    assert f"No Ray cluster answers at {HEAD}" in capsys.readouterr().err


def test_only_a_named_cluster_lets_ray_leave_loopback(tmp_path, monkeypatch):
    monkeypatch.delenv(switch := "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    found = [ray_environment(tmp_path, address)[switch] for address in (None, "local", HEAD)]
    assert found == ["0", "0", "1"]
