"""Flower's simulation engine, as real processes in a namespace that has loopback alone."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import REPOSITORY, SMALL, fedpriv_command, loopback_only, small_run

from fedpriv.app.processes import child_environment
from fedpriv.store.run import SavedRun

# Inside the namespace: run the command, then list the processes that are still there.
THEN_LIST = ["sh", "-c", '"$@"; code=$?; cat /proc/[0-9]*/comm > left; exit $code', "sh"]


def isolated(command):
    done = subprocess.run(
        loopback_only([*THEN_LIST, *command]), capture_output=True, text=True, timeout=500
    )
    return done, set(Path("left").read_text().split()) - {"sh", "cat"}


def test_ray_gives_the_model_of_the_local_engine():
    done, left = isolated(fedpriv_command("run", *SMALL, "engine=ray", "out=on ray"))
    assert done.returncode == 0, done.stderr
    assert not left
    local, _ = small_run("local")
    np.testing.assert_array_equal(SavedRun.open("on ray").round(3).model, local.round(3).model)


@pytest.mark.drill
def test_a_failure_on_ray_exits_non_zero_and_leaves_nothing_running():
    diverging = ("mechanism=none", "train.learning_rate=1e30", "engine=ray", "out=run")
    done, left = isolated(fedpriv_command("run", *SMALL, *diverging))
    assert done.returncode == 1 and not left
    assert "not finite" in done.stderr and "Pacific" in done.stderr
    assert "Traceback" not in done.stderr


def test_flwr_run_works_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
    flwr = [sys.executable, "-m", "fedpriv.app.offline_flwr"]
    settings = f'settings="{" ".join(SMALL)} out=run"'
    done, _ = isolated([*flwr, "run", REPOSITORY, "--stream", "--run-config", settings])
    assert Path("run/summary.json").exists(), done.stdout + done.stderr
    local, _ = small_run("local")
    np.testing.assert_array_equal(SavedRun.open("run").round(3).model, local.round(3).model)


def test_flower_and_ray_read_our_switches_as_off(tmp_path):
    probe = (
        "import os, ray, flwr.supercore.telemetry as flower\n"
        "from ray._common.usage import usage_lib as usage\n"
        "usage.get_cloud_from_metadata_requests = lambda: exit('Ray would probe')\n"
        "usage.get_cluster_config_to_report(os.path.expanduser('~/ray_bootstrap_config.yaml'))\n"
        "print(flower.FLWR_TELEMETRY_ENABLED, usage.usage_stats_enabled())"
    )
    command = loopback_only([sys.executable, "-c", probe])
    done = subprocess.run(command, env=child_environment(tmp_path), capture_output=True, text=True)
    assert done.stdout.split() == ["0", "False"], done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")
def test_detached_helpers_end_when_their_owner_is_killed(tmp_path):
    owner = (
        "import os, pathlib, time\n"
        "from fedpriv.app.processes import supervised\n"
        "script = '(setsid sleep 300 & echo $! > new; mv new pid); sleep 300'\n"
        "with supervised(['sh', '-c', script], os.environ, pathlib.Path()): time.sleep(300)"
    )
    with subprocess.Popen([sys.executable, "-c", owner]) as process:
        while not Path("pid").exists() and process.poll() is None:
            time.sleep(0.05)
        helper = psutil.Process(int(Path("pid").read_text()))
        os.kill(process.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs([helper], timeout=30)
    assert not alive
