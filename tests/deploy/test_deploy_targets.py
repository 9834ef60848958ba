"""A model of any column on real nodes."""

import shutil

import numpy as np
import pytest
from deploy import federations
from deploy.federations import LoopbackFederation, staff, train_content
from flwr.app import Error, Message
from sample_tables import refusal, written

from fedpriv.core.errors import RunStopped
from fedpriv.core.files import digest
from fedpriv.core.recipe import Architecture
from fedpriv.datasets.columns import predicting
from fedpriv.datasets.encoding import Encoding
from fedpriv.datasets.load import load_region
from fedpriv.datasets.other_target import rows_predicting
from fedpriv.datasets.schema_file import read_schema
from fedpriv.deploy.node.records import add_own_records
from fedpriv.store import truth
from fedpriv.store.run import SavedRun
from fedpriv.strategies.messages import FAILED, REFUSED

SCHEMA = """\
format: 1
inferred: false
region: {column: region}
features:
  - {name: age, kind: number, min: 18, max: 70}
  - {name: pay, kind: number, min: 0, max: 100}
  - {name: grade, kind: category, categories: [a, b, c]}
  - {name: children, kind: number, min: 0, max: 3, whole: true}
  - {name: left, kind: category, categories: ["yes", "no"]}
"""


def with_gaps(region):
    frame = staff(region).assign(children=np.arange(400) % 5.0)
    frame.loc[::7, "pay"] = frame.loc[::9, "children"] = frame.loc[::11, "left"] = None
    frame.loc[::13, "grade"] = "z"
    return frame


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.setattr(federations, "SCHEMA", SCHEMA)
    monkeypatch.setattr(federations, "staff", with_gaps)
    return LoopbackFederation.create(tmp_path)


@pytest.mark.parametrize(
    ("text", "frame", "column"),
    [
        *((SCHEMA, with_gaps, each) for each in ("pay", "GRADE", "children", "left")),
        *((federations.SCHEMA, staff, each) for each in ("pay", "grade", "left")),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_the_rows_are_those_of_reading_the_file_for_that_model(text, frame, column):
    schema = read_schema(written(text, "schema.yaml"))
    first = load_region(frame("East"), schema, "East", 7, 0.3)
    found = rows_predicting(first, schema, column)
    expected = load_region(frame("East"), predicting(schema, column), "East", 7, 0.0).train
    assert sorted([*found.train.source, *found.test.source]) == expected.source.tolist()
    for part, before in ((found.train, first.train), (found.test, first.test)):
        assert set(part.source) <= set(before.source)
        same = expected.take(np.isin(expected.source, part.source))
        assert np.array_equal(part.x, same.x) and np.array_equal(part.y, same.y)


def test_a_run_is_trained_stopped_resumed_scored_and_attacked(federation, tmp_path):
    def fails_after_a_round(message, answer):
        failure = Message(Error(FAILED, ""), reply_to=message)
        return failure if federation.rounds_charged("East") else answer()

    federation.faults["East"] = fails_after_a_round
    with pytest.raises(RunStopped):
        federation.submit(tmp_path / "run", "mechanism.epsilon=1", target="Pay")
    federation.faults.clear()
    federation.resume(run := SavedRun.open(tmp_path / "run"))
    assert run.manifest.table_schema.target.column == "pay"
    assert federation.rounds_charged("East") == [1, 2, 3]
    assert "utility" in run.results()
    copy = SavedRun.open(shutil.copytree(run.path, tmp_path / "copy"))
    add_own_records(federation.regions["East"], copy)
    (own,) = truth.load_regions(copy)
    assert len(own.train) + len(own.test) == with_gaps("East").pay.count()


def test_a_region_with_no_value_of_the_target_pays_and_answers_as_any_other(tmp_path, monkeypatch):
    monkeypatch.setattr(federations, "SCHEMA", SCHEMA)
    monkeypatch.setattr(federations, "staff", lambda name: with_gaps(name).assign(left=None))
    federation = LoopbackFederation.create(tmp_path)
    run = federation.submit(tmp_path / "run", "mechanism.epsilon=1", target="left")
    assert federation.rounds_charged("East") == [1, 2, 3]
    assert not any(each.failures for each in run.rounds())


def test_a_column_that_the_schema_lacks_is_refused_at_both_ends_for_nothing(federation, tmp_path):
    said = refusal(lambda: federation.submit(tmp_path / "run", target="payy"))
    assert "no column payy" in said and "pay?" in said
    kit = federation.regions["East"]
    wanted = predicting(kit.schema(), "left")
    shape = Architecture(inputs=Encoding(wanted).width, hidden=(4,), classes=2)
    asked = {"architecture": shape, "schema_digest": digest(wanted.to_dict())}
    for target, reason in (("region", "no model of that column"), ("grade", "another schema")):
        reply = federation.send("East", "train", train_content(kit, target=target, **asked))
        assert reply.error.code == REFUSED and reason in reply.error.reason
    assert not kit.ledger().spends()
    assert federation.send(
        "East", "train", train_content(kit, target="left", **asked)
    ).has_content()
