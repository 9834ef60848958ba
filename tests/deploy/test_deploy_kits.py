"""The kits and the commands that need no server."""

import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import yaml
from deploy.federations import SCHEMA, LoopbackFederation, edit, new_kits, staff

from fedpriv.app.processes import free_port
from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError
from fedpriv.deploy.coordinator import superlink
from fedpriv.deploy.kits import keys
from fedpriv.deploy.kits.kit import AWAITED, Address, CoordinatorKit, RegionKit
from fedpriv.deploy.node.records import records


@pytest.fixture
def deploy(capsys):
    def call(*arguments, fails=None):
        code = main(["deploy", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert code == (1 if fails else 0), err
        assert (fails or "") in err
        return out

    return call


@pytest.fixture
def init(deploy, tmp_path):
    (tmp_path / "schema.yaml").write_text(SCHEMA)
    usual = ["--schema", "schema.yaml", "--server", "127.0.0.1", "--epsilon", "2"]
    return lambda *words, folder="kits", **expected: deploy(
        "init", folder, *usual, *words, **expected
    )


def test_the_coordinator_makes_no_secret_but_its_own(init, tmp_path):
    init("--regions", "North", "South")
    contents = {path: path.read_bytes() for path in tmp_path.glob("kits/**/*") if path.is_file()}
    secret = sorted(path for path, content in contents.items() if b"PRIVATE KEY" in content)
    assert [str(path.relative_to(tmp_path / "kits")) for path in secret] == [
        "coordinator/private/ca.key",
    ]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secret} == {0o600}
    north = RegionKit.open(tmp_path / "kits/regions/north")
    assert (north.policy().epsilon, north.policy().delta) == (2, 1e-5)
    assert not north.ledger().path.exists()


def test_awkward_names_and_folders_stay_text(init, deploy, tmp_path):
    folder = tmp_path / "a b%i $HOME 'x'"
    init("--regions", "../../$(touch x)", "touch x", "Île <b>", folder=folder)
    assert sorted(path.name for path in (folder / "regions").iterdir()) == [
        "1-touch-x",
        "2-touch-x",
        "3-île-b",
    ]
    assert "<b>" not in (folder / "regions/3-île-b/README.md").read_text()
    unit = folder / "coordinator/fedpriv-server.service"
    assert "a b%%i $$HOME 'x'/coordinator\"" in unit.read_text()
    if analyzer := shutil.which("systemd-analyze"):
        shutil.copy(unit, "plain.service")
        verified = subprocess.run([analyzer, "verify", "./plain.service"], capture_output=True)
        assert b"plain.service" not in verified.stderr + verified.stdout
        assert verified.returncode == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--regions", "North", "north"], "named twice"),
        (["--regions", "a\nb"], "cannot name a region"),
        (["--regions", "A", "--epsilon", "nan"], "epsilon cannot be"),
        (["--regions", "A", "--epsilon", "-1"], "epsilon cannot be"),
        (["--regions", "A", "--delta", "1"], "delta cannot be"),
        (["--regions", "A", "--server", "https://host"], "not an address"),
        (["--regions", "A", "--server", "host\n  bind :80"], "not an address"),
        (["--regions", "A", "--server", "host:99999"], "not an address"),
        (["--regions", "A", "--schema", "absent.yaml"], "absent.yaml"),
    ],
)
def test_a_mistake_writes_no_kit(init, tmp_path, words, cause):
    init(*words, fails=cause)
    assert not (tmp_path / "kits").exists()


def test_init_overwrites_nothing_and_shares_no_inferred_schema(init, tmp_path):
    init("--regions", "A")
    init("--regions", "A", fails="is in use")
    (tmp_path / "schema.yaml").write_text(SCHEMA.replace("inferred: false", "inferred: true"))
    init("--regions", "A", folder="other", fails="read off private rows")


@pytest.mark.parametrize(
    ("server", "listener"),
    [
        ("localhost", "127.0.0.1:8443"),
        ("[::1]:9", "[::1]:9"),
        ("fl.example.org:443", "0.0.0.0:443"),
    ],
)
def test_a_server_for_loopback_listens_there_alone(server, listener):
    assert str(Address.parse(server).default_listener()) == listener


def test_a_region_makes_its_own_key(deploy, tmp_path):
    coordinator, kits = new_kits(tmp_path, 2)
    east, before = kits["East"], coordinator.admitted()
    joined = deploy("join", east.folder, "data/East.csv", "--rows", 300)
    deploy("admit", coordinator.folder, "East", east.key, fails="never leaves the region")
    admitted = deploy("admit", coordinator.folder, "East", east.public_key)
    key = keys.public_line(keys.read_private_key(east.key).public_key())
    assert keys.fingerprint(key) in joined and keys.fingerprint(key) in admitted
    assert coordinator.admitted() == before | {"East": key} != before
    assert east.local().rows == 300
    deploy("admit", coordinator.folder, "North", east.public_key, fails="is East's")
    deploy("revoke", coordinator.folder, "Nord", fails="no region Nord")
    deploy("revoke", coordinator.folder, "North")
    assert list(CoordinatorKit.open(coordinator.folder).admitted()) == ["East"]


def test_join_takes_a_dialect(deploy, tmp_path):
    east = new_kits(tmp_path, 1)[1]["East"]
    staff("East", 1234).to_csv("east.txt", index=False, sep=";", decimal=",")
    deploy("join", east.folder, "absent.csv", fails="absent.csv")
    deploy("join", east.folder, "east.txt", "--test-seed", 1, fails="trial without protection")
    deploy("join", east.folder, "east.txt", "seed=1", fails="cannot be set here")
    deploy("join", east.folder, "east.txt", "dataset.decimal=comma", "--test-share", 0)
    assert (len(records(east).rows.train), east.local().dialect.decimal) == (1234, "comma")


def test_a_delta_of_one_in_the_regions_size_is_refused(deploy, tmp_path):
    east = new_kits(tmp_path, 1)[1]["East"]
    deploy("join", east.folder, "data/East.csv", "--rows", 100_000, fails="exposed outright")
    assert "δ = 1e-05" in deploy("join", east.folder, "data/East.csv")
    edit(east.policy_file, delta=0.9)
    deploy("node", east.folder, fails="exposed outright")


def test_spends_from_before_a_person_column_are_not_shown_as_protecting_persons(deploy, tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1, port=free_port())
    east = federation.regions["East"]
    federation.ask_to_train("East")
    assert "single rows only" not in deploy("ledger", east.folder)
    east.schema_file.write_text(SCHEMA + "person: {column: id, max_rows: 1}\n")
    assert "single rows only" in deploy("ledger", east.folder)
    assert "single rows only" in deploy("check", east.folder, fails="not ready")


def test_joining_again_cannot_reset_the_ledger(deploy, tmp_path):
    east = LoopbackFederation.create(tmp_path, 1).regions["East"]
    for lost in (east.ledger().path, east.ledger().seal, east.local_file):
        lost.unlink()
        deploy("join", east.folder, "data/East.csv", fails="joined before")
        deploy("node", east.folder, fails="ledger.sqlite is missing")
    assert not east.ledger().path.exists()


def test_check_names_each_thing_that_is_wrong(deploy, tmp_path):
    east = LoopbackFederation.create(tmp_path, 1, port=free_port()).regions["East"]
    assert "does not answer" in deploy("check", east.folder, fails="not ready: connection.")
    staff("East").drop(columns="pay").to_csv("data/East.csv", index=False)
    east.key.chmod(0o644)
    east.ca_cert.write_text("?")
    shown = deploy("check", east.folder, fails="not ready: file, key, certificate, connection.")
    assert "pay" in shown and "chmod 600" in shown


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"epsilon": float("inf")}, "epsilon cannot be"),
        ({"epsilon": None}, "epsilon cannot be"),
        ({"epsilom": 1}, "unknown key epsilom"),
        ({"mechanisms": ["none"]}, "no budget can pay"),
        ({"metrics": ["loss"]}, "metrics cannot be"),
        ({"min_regions": 1}, "min_regions cannot be"),
        ({"format": 3}, "Upgrade"),
    ],
)
def test_a_policy_fails_closed(tmp_path, change, cause):
    east = new_kits(tmp_path, 1)[1]["East"]
    edit(east.policy_file, **change)
    with pytest.raises(FedprivError, match=cause):
        east.policy()


def test_a_second_epsilon_further_down_does_not_win(tmp_path):
    east = new_kits(tmp_path, 1)[1]["East"]
    east.policy_file.write_text(east.policy_file.read_text() + "epsilon: unlimited\n")
    assert yaml.safe_load(east.policy_file.read_text())["epsilon"] == "unlimited"
    with pytest.raises(FedprivError, match="stands twice"):
        east.policy()


def test_the_coordinator_is_told_what_it_cannot_do(deploy, tmp_path, monkeypatch):
    coordinator, kits = new_kits(tmp_path, 1)
    for word in ("dataset.path=x.csv", "randomness=seeded", "attacks=[lira]"):
        deploy("submit", coordinator.folder, word, fails="cannot be set")
    deploy("submit", coordinator.folder, "mechanism.epsilon=1,2", fails="one by one")
    deploy("submit", coordinator.folder, fails="The server is not running")
    deploy("status", kits["East"].folder, fails="not a coordinator's kit")
    deploy("node", kits["East"].folder, fails="deploy join")
    monkeypatch.setattr(superlink.shutil, "which", lambda *_, **__: None)
    deploy("server", coordinator.folder, fails="HAProxy is not installed")


def test_a_run_does_not_quietly_leave_out_a_region_that_awaits_admission(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 2)
    federation.coordinator.set_key("North", AWAITED)
    with pytest.raises(FedprivError, match="No key has been admitted for North"):
        federation.submit("run")


@pytest.mark.parametrize(
    ("open_files", "least", "most"), [(524_288, 4000, 1e4), (4096, 1000, 2030)]
)
def test_the_proxy_has_room_for_a_thousand_regions(tmp_path, monkeypatch, open_files, least, most):
    monkeypatch.setattr("resource.getrlimit", lambda _: (1024, open_files))
    superlink._prepare(new_kits(tmp_path, 1)[0], tmp_path / "home")
    assert least < int(re.search(r"maxconn (\d+)", Path("home/haproxy.cfg").read_text())[1]) < most


def test_a_kit_whose_schema_has_become_an_inferred_one_cannot_join(deploy, tmp_path):
    east = new_kits(tmp_path, 1)[1]["East"]
    edit(east.schema_file, inferred=True)
    deploy("join", east.folder, "data/East.csv", fails="read off private rows")
