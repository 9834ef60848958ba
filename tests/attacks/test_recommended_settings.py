"""What a default run on the recommended settings is attacked with."""

import pytest
from support import small_run

from fedpriv.cli.config import settings_from
from fedpriv.core.settings.run import Settings
from fedpriv.report.run.verdict import verdict_of
from fedpriv.runs.results import Summary

INVERSION = ("model.hidden=null", "attacks=[inversion]", "baselines=false")
RECOMMENDED = ("mechanism=distributed", "model=auto", "mechanism.epsilon=1")


def test_shared_noise_adds_two_attacks_unless_the_user_chose():
    added = set(settings_from(RECOMMENDED).attacks) - set(Settings().attacks)
    assert added == {"trap_reconstruction", "canary"}
    assert settings_from([]).attacks == Settings().attacks
    assert settings_from([*RECOMMENDED, "attacks=[loss]"]).attacks == ("loss",)


def test_saved_minibatches_are_rebuilt_by_the_server_and_by_a_region(tmp_path):
    words = ("model=additive", "mechanism=none", "train.local_steps=1", "train.batch_size=2")
    run, summary = small_run(tmp_path / "run", *words, *INVERSION, "inversion.updates=1")
    found = summary["attacks"]["inversion"]["observers"]
    assert [(one["replay"], one["rows_per_batch"]) for one in found.values()] == [
        (False, 2),
        (False, 12),
    ]
    assert all(one["round"] == 3 and one["cell_accuracy"] > 0.9 for one in found.values())
    assert (run.path / "private" / "reconstruction-region.csv").exists()


@pytest.mark.drill
def test_the_report_leaves_neither_reconstruction_nor_the_audit_untested(tmp_path):
    usual = ("attacks=null", "train.rounds=null", "model.hidden=null", "baselines=false")
    summary = Summary.from_dict(small_run(tmp_path / "run", *RECOMMENDED, *usual)[1])
    _, region, server, malicious = verdict_of(summary, None).exposures
    assert region.untested == server.untested == []
    assert malicious.untested == ["Singling out a region's update."]
    assert not any(one.leak for one in summary.attacks["inversion"].values())
