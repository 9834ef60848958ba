"""Each hidden aggregation on Flower's simulation engine, where regions are other processes."""

import subprocess

import pytest
from strategies.aggregation.network import aggregation_error
from support import SMALL, fedpriv_command, loopback_only

from fedpriv.store.run import SavedRun


@pytest.mark.drill
@pytest.mark.parametrize("aggregation", ["secure", "ckks"])
def test_it_runs_on_ray(aggregation):
    words = (*SMALL, "mechanism=none", f"aggregation={aggregation}", "engine=ray", "out=run")
    command = loopback_only(fedpriv_command("run", *words))
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    run = SavedRun.open("run")
    assert [len(saved.weights) for saved in run.rounds()] == [0, 7, 7, 7]
    assert aggregation_error(run) < 2e-7
