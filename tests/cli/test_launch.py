import pytest
from omegaconf import OmegaConf

from fedpriv.cli.launch import _submitit_limits


@pytest.mark.parametrize(
    ("launcher", "minutes", "lifted", "at_once"),
    [("Local", 60, True, 3), ("Local", 5, False, 3), ("Slurm", 60, False, None)],
)
def test_submitit_on_one_machine_runs_few_jobs_at_once_and_for_over_an_hour(
    launcher, minutes, lifted, at_once, monkeypatch
):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(6)))
    own = {"_target_": f"submitit_launcher.{launcher}Launcher", "timeout_min": minutes}
    config = OmegaConf.create({"threads": 2, "hydra": {"launcher": own}})
    assert _submitit_limits(config) == at_once
    assert (config.hydra.launcher.timeout_min > minutes) == lifted
