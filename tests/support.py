"""Small runs and command-line calls for tests of every area."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fedpriv import PrivateFedAvg
from fedpriv.cli.config import settings_from
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete

REPOSITORY = Path(__file__).parent.parent
SMALL = ("dataset.rows=2100", "train.rounds=3", "model.hidden=[8]", "trainer=fused", "attacks=[]")


def small_settings(out, *words):
    """Later words replace earlier ones."""
    merged = {word.partition("=")[0]: word for word in (*SMALL, *words)}
    return settings_from([*merged.values(), f"out={out}"])


def small_run(out, *words):
    """A finished run, and its summary."""
    run = create_run(small_settings(out, *words))
    return run, complete(run)


def fedpriv_command(*arguments):
    return [sys.executable, "-m", "fedpriv", *map(str, arguments)]


def loopback_only(command):
    """`command` in a network namespace with loopback alone. Skips where there can be none."""
    if not _can_unshare():
        pytest.skip("needs unshare and ip, to keep Ray and Flower off the network")
    return [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "sh", *map(str, command)]


_UNSHARE = ["unshare", "--map-root-user", "-n", "-p", "-f", "--mount-proc", "--kill-child"]


@functools.cache
def _can_unshare():
    if not (shutil.which("unshare") and shutil.which("ip")):
        return False
    return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def unpack_stored(name):
    """Files that a release wrote, into the current folder."""
    shutil.unpack_archive(REPOSITORY / f"tests/runs/stored/{name}.tar.xz", ".", filter="data")


def train_on(run, grid, absent=(), strategy=PrivateFedAvg):
    """Train `run` over `grid`, with one node for each region."""
    nodes = dict(zip(run.recipe.names, grid.get_node_ids(), strict=True))

    class Known(strategy):
        def _find_nodes(self, grid, number):
            return {name: node for name, node in nodes.items() if name not in absent}

    return Known(out=run.path).start(grid)
