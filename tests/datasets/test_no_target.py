"""A schema without a target describes a table and makes kits, and no model is trained on it."""

import numpy as np
import pytest
import yaml
from deploy import federations
from deploy.federations import SCHEMA, LoopbackFederation, staff
from flwr.app import RecordDict
from sample_tables import refusal, written

import fedpriv
from fedpriv.app.local_grid import LocalGrid
from fedpriv.cli.main import main
from fedpriv.core.files import digest
from fedpriv.datasets import schema as schema_module
from fedpriv.datasets.encoding import Encoding, group_labels
from fedpriv.datasets.load import load_region
from fedpriv.datasets.schema_file import read_schema, schema_from, schema_text
from fedpriv.deploy.node.check import check_node
from fedpriv.strategies.messages import HELLO
from fedpriv.strategies.preflight import Standing
from fedpriv.strategies.transport import Transport

NO_TARGET = """\
format: 1
inferred: false
region: {column: region}
features:
  - {name: age, kind: number, min: 18, max: 70, missing: false}
  - {name: pay, kind: number, min: 0, max: 100, missing: false}
  - {name: grade, kind: category, categories: [a, b, c], missing: false, other: false}
  - {name: left, kind: category, categories: ["no", "yes"], missing: false}
groups:
  - {name: grade, kind: category, categories: [a, b, c], missing: false, other: false}
"""
REFUSED = "The schema has no `target`"


@pytest.fixture
def schema():
    return read_schema(written(NO_TARGET, "schema.yaml"))


def test_it_is_written_and_read_back_without_a_target(schema):
    assert "target" not in schema.to_dict()
    for again in (schema_from(schema.to_dict()), read_schema(written(schema_text(schema, {})))):
        assert (again, hash(again)) == (schema, hash(schema))
    assert Encoding(schema).width == 8
    assert group_labels(schema) == {"grade": ("a", "b", "c")}


def test_an_older_reader_is_told_to_upgrade(schema, monkeypatch):
    monkeypatch.setattr(schema_module, "FORMAT", 2)
    assert "Upgrade fedpriv" in refusal(schema_from, schema.to_dict())


def test_a_schema_with_a_target_keeps_its_stored_form():
    stored = schema_from(yaml.safe_load(SCHEMA)).to_dict()
    assert list(stored)[:4] == ["format", "inferred", "target", "region"]
    assert digest(stored) == "a7e44625fa25304d293e28aaf5c041b7c81b14e106329ce376fcc2d192f8b344"


@pytest.mark.parametrize("as_file", [False, True])
def test_a_region_reads_every_row_and_splits_them_stably(schema, as_file):
    def read(frame):
        source = written(frame.to_csv(index=False)) if as_file else frame
        return load_region(source, schema, "East", 7, 0.3)

    frame = staff("East")
    whole, fewer = read(frame), read(frame[:-1])
    assert sorted([*whole.train.source, *whole.test.source]) == list(range(400))
    assert 90 < len(whole.test) < 150
    assert not whole.train.y.any() and not whole.test.y.any()
    assert set(whole.train.source) - {399} == set(fewer.train.source)
    decoded = Encoding(schema).decode(whole.train.x)
    assert decoded.left.tolist() == frame.left[whole.train.source].tolist()
    assert np.allclose(decoded.pay, frame.pay[whole.train.source], atol=1e-4)


def test_a_row_for_which_the_schema_has_no_input_is_dropped_alone(schema):
    frame, told = staff("East"), []
    frame.loc[5, "grade"] = "z"
    rows = load_region(frame, schema, "East", 7, 0.0, notify=told.append).train
    assert rows.source.tolist() == [row for row in range(400) if row != 5]
    assert any("which the schema does not list" in notice for notice in told)


def test_an_own_app_says_where_it_stands(schema, tmp_path):
    app = fedpriv.client_app(
        "schema.yaml", lambda _: ("East", staff("East")), epsilon=2, ledgers=tmp_path / "ledgers"
    )
    grid = LocalGrid(app, 1)
    transport = Transport(grid, {"East": next(iter(grid.get_node_ids()))}, 10)
    said = transport.ask(HELLO, {"East": RecordDict()}, Standing.read).valid["East"]
    assert said.schema_digest == digest(schema.to_dict())
    assert REFUSED in refusal(fedpriv.PrivateFedAvg, "schema.yaml", {"East": 400})


def test_kits_join_and_pass_their_checks_and_no_training_is_submitted(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(federations, "SCHEMA", NO_TARGET)
    federation = LoopbackFederation.create(tmp_path)
    checks = {each.subject: each for each in check_node(federation.regions["East"])}
    assert [name for name, each in checks.items() if each.verdict != "ok"] == ["connection"]
    assert "4 features, no target" in checks["schema"].text
    assert REFUSED in refusal(federation.submit, tmp_path / "run", "mechanism.epsilon=1")
    assert not (tmp_path / "run").exists()
    assert not any(kit.ledger().spends() for kit in federation.regions.values())


@pytest.mark.parametrize(
    "command",
    [
        "run dataset=table dataset.path=table.csv mechanism.epsilon=1 out=run",
        "run dataset=table dataset.path=table.csv dataset.target=left mechanism=none out=run",
        "plan dataset=table --sizes 1000 --epsilon 1",
    ],
)
def test_training_and_planning_are_refused(schema, command, tmp_path, capsys):
    written(staff("East").to_csv(index=False))
    assert main([*command.split(), "dataset.schema=schema.yaml"]) == 1
    assert REFUSED in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
