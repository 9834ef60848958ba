"""A backup or a second copy of a kit regains no budget and repeats no mask."""

import shutil
import subprocess
from pathlib import Path

import pytest
from deploy.federations import LoopbackFederation
from deploy.test_deploy_node import refusal, update
from deploy.test_deploy_shared_noise import SHARING, ask
from deploy.test_deploy_stored import federation as stored_federation  # noqa: F401
from flwr.app import RecordDict

from fedpriv.cli.main import main
from fedpriv.core import files
from fedpriv.deploy.kits import roster
from fedpriv.deploy.kits.kit import RegionKit
from fedpriv.privacy.spends import budget_after
from fedpriv.strategies.messages import HELLO

NOTICED = "copied, moved or restored"


@pytest.fixture
def east(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1)
    federation.ask_to_train("East")
    return federation


def copy(source, target):
    """Copy as faithfully as a backup can, over whatever is there."""
    subprocess.run(["cp", "-a", f"{source}/.", target], check=True)
    return Path(target).resolve()


def on_machine(monkeypatch, name):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path(name).resolve()))


def deploy(step, federation, *words):
    return main(["deploy", step, str(federation.regions["East"].folder), *words])


def share_left(federation):
    kit = federation.regions["East"]
    return budget_after(kit.ledger().spends(), kit.policy()).share_left


@pytest.mark.parametrize("how", ["over it", "untarred", "beside it"])
def test_a_backup_is_noticed_and_then_catches_up(east, how):
    folder = east.regions["East"].folder
    backup, archive = copy(folder, "backup"), shutil.make_archive("kit", "tar", folder)
    east.ask_to_train("East", round=2)
    if how == "over it":
        copy(backup, folder)
    elif how == "untarred":
        shutil.rmtree(folder)
        shutil.unpack_archive(archive, folder, filter="data")
    else:
        east.regions["East"] = RegionKit(backup)
    assert NOTICED in refusal(east.ask_to_train("East", round=3))
    assert NOTICED in refusal(east.send("East", HELLO, RecordDict()))
    assert [deploy(step, east) for step in ("node", "ledger", "restore")] == [1, 1, 0]
    assert update(east.ask_to_train("East", round=3)).any()
    assert east.rounds_charged("East") == [1, 2, 3]
    if how == "beside it":
        east.regions["East"] = RegionKit(folder)
        assert NOTICED in refusal(east.ask_to_train("East", round=4))


@pytest.mark.parametrize("where", ["another machine", "with the whole home"])
def test_without_a_record_the_operator_says_what_was_left(east, monkeypatch, capsys, where):
    folder = east.regions["East"].folder
    backup, state = copy(folder, "backup"), copy(files.state_folder(), "state")
    east.ask_to_train("East", round=2)
    copy(backup, folder)
    if where == "another machine":
        on_machine(monkeypatch, "other")
    else:
        copy(state, files.state_folder())
    assert NOTICED in refusal(east.ask_to_train("East", round=3))
    assert deploy("restore", east) == 1 and "--left" in capsys.readouterr().err
    assert deploy("restore", east, "--left", "nan") == 1
    assert deploy("restore", east, "--left", "40") == 0
    assert share_left(east) == pytest.approx(0.4)
    assert update(east.ask_to_train("East", round=3)).any()
    assert deploy("restore", east, "--left", "100") == 0 and share_left(east) < 0.4
    assert deploy("restore", east, "--left", "0") == 0
    assert "no noise is enough" in refusal(east.ask_to_train("East", round=4))
    assert "stays within ε = 4" in capsys.readouterr().out.splitlines()[-1]


def test_a_kit_moves_on_purpose_with_its_budget_and_back(east, monkeypatch):
    first, left = east.regions["East"], share_left(east)
    home = files.state_folder().parent
    assert deploy("move", east) == 0
    second = RegionKit(copy(first.folder, "moved"))
    assert NOTICED in refusal(east.ask_to_train("East", round=2))
    assert deploy("restore", east) == 1  # what stayed behind
    on_machine(monkeypatch, "other")
    east.regions["East"] = second
    assert deploy("restore", east) == 0 and share_left(east) == left
    assert str(second.folder) in (second.folder / "fedpriv-node.service").read_text()
    east.ask_to_train("East", round=2)
    assert deploy("move", east) == 0
    shutil.rmtree(first.folder)
    east.regions["East"] = RegionKit(copy(second.folder, first.folder))
    on_machine(monkeypatch, home)
    assert deploy("restore", east) == 0 and east.rounds_charged("East") == [1, 2]


def test_renaming_a_kit_or_losing_the_state_folder_needs_no_step(east):
    east.regions["East"] = RegionKit(east.regions["East"].folder.rename("renamed").resolve())
    shutil.rmtree(files.state_folder())
    assert update(east.ask_to_train("East", round=2)).any()


def test_no_mask_is_repeated_after_a_restore(tmp_path, monkeypatch):
    federation = LoopbackFederation.create(tmp_path, 4, SHARING)
    roster.pin_all(federation.regions)
    kit = federation.regions["East"]
    backup = copy(kit.folder, "backup")
    assert not isinstance(ask(federation, "East"), str)
    copy(backup, kit.folder)
    assert NOTICED in ask(federation, "East")
    assert deploy("restore", federation) == 0
    assert "answers it once" in ask(federation, "East")
    copy(backup, kit.folder)
    on_machine(monkeypatch, "other")
    assert deploy("restore", federation, "--left", "90") == 0
    assert not kit.mask_key.exists() and roster.pinned_keys(kit) is None


def test_a_backup_from_before_the_upgrade_is_noticed_too(stored_federation):  # noqa: F811
    kit = stored_federation.regions["East"]
    backup = copy(kit.folder, "backup")
    assert stored_federation.ask_to_train("East").has_content()
    copy(backup, kit.folder)
    assert NOTICED in refusal(stored_federation.ask_to_train("East", round=2))
    assert deploy("restore", stored_federation) == 0
    assert stored_federation.rounds_charged("East") == [1, 2, 3, 1, 2, 1]
