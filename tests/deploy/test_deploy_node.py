"""What a region answers to a server that asks for whatever it likes."""

import io
import zipfile

import numpy as np
import pytest
import yaml
from deploy.federations import (
    BUDGET,
    SCHEMA,
    UNLIMITED,
    LoopbackFederation,
    edit,
    staff,
    train_content,
)
from flwr.app import Context, Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from training_support import rounding_model

from fedpriv.app.processes import write_bundle
from fedpriv.core import kernels
from fedpriv.core.errors import FedprivError
from fedpriv.core.recipe import Architecture, RegionPlan
from fedpriv.datasets.schema_file import schema_from
from fedpriv.deploy.node import supernode
from fedpriv.deploy.node.check import check_node
from fedpriv.deploy.node.records import records
from fedpriv.deploy.protocol import Introduction
from fedpriv.models.registry import model_for
from fedpriv.queries import updates
from fedpriv.queries.query import Node
from fedpriv.queries.updates import TrainingQuery
from fedpriv.strategies.messages import FAILED, HELLO, REFUSED, read_update, vector_record

MODEL = Architecture(inputs=5, hidden=(4,), classes=2)


@pytest.fixture
def east(tmp_path):
    return LoopbackFederation.create(tmp_path, regions=1)


def update(reply):
    return read_update(reply.content, MODEL.size)


def confusion(reply):
    return tuple(read_update(reply.content, 4, np.int64).tolist())


def refusal(reply):
    assert reply.has_error() and reply.error.code == REFUSED
    return reply.error.reason


def evaluation(kit, noise, architecture=MODEL, model=None):
    content = train_content(kit, architecture=architecture, scored_at=noise)
    content["model"] = vector_record(np.zeros(MODEL.size, np.float32) if model is None else model)
    return content


TOO_MUCH = [
    ({"plan": {"noise_multiplier": 0.0}}, "without noise"),
    ({"plan": {"noise_multiplier": 1e-30}}, "privacy budget"),
    ({"plan": {"mechanism": "none", "clip_norm": None}}, "does not allow mechanism=none"),
    ({"plan": {"mechanism": "sparse", "clip_norm": None}}, "does not allow mechanism=sparse"),
    ({"plan": {"steps": 5000}}, "privacy budget"),
    ({"plan": {"steps": 10**9, "noise_multiplier": 1e6}}, "steps a round"),
    ({"plan": {"rows": 10**6}}, "declares"),
    ({"plan": {"rows_per_person": 2}}, "allows a person 1"),
    ({"plan": {"name": "North"}}, "it is the region East"),
    ({"plan": {"clip_norm": 1e-20}}, "clip_norm"),
    ({"plan": {"clip_norm": 1e30}}, "clip_norm"),
    ({"plan": {"learning_rate": 1e-40}}, "learning_rate"),
    ({"plan": {"noise_multiplier": 1e38}}, "noise_multiplier"),
    ({"trainer": "opacus"}, "does not allow trainer=opacus"),
    ({"weight": 1e30}, "diverged"),
    ({"weight": np.nan}, "not finite"),
    ({"version": "0.0.0"}, "another version"),
    ({"schema_digest": "other"}, "another schema"),
    ({"run_id": "../../elsewhere"}, "run's id"),
    ({"round": 10**30}, "rounds"),
    ({"architecture": MODEL.replace(inputs=6)}, "does not fit"),
    ({"architecture": MODEL.replace(hidden=(1500, 1500))}, "parameters"),
    ({"architecture": MODEL.replace(hidden=(1,) * 50)}, "hidden layers"),
]


def test_a_request_for_too_much_is_refused_and_costs_nothing(east):
    for changes, reason in TOO_MUCH:
        assert reason in refusal(east.ask_to_train("East", **changes)), changes
    assert east.rounds_charged("East") == []
    assert update(east.ask_to_train("East")).any()
    assert east.rounds_charged("East") == [1]


def test_the_policy_is_read_anew_for_each_request(east):
    policy = east.regions["East"].policy_file
    edit(policy, aggregations=["secure"])
    assert "aggregation=plain" in refusal(east.ask_to_train("East"))
    edit(policy, aggregations=["plain"], trainers=["opacus"])
    assert "trainer=fused" in refusal(east.ask_to_train("East"))
    policy.write_text("epsilon: [")
    assert refusal(east.ask_to_train("East")) == "its policy cannot be read"


def test_round_after_round_ends_at_the_budget_whatever_the_run_is_called(east):
    replies = [east.ask_to_train("East", plan={"steps": 20}, run_id=f"{n:032x}") for n in range(20)]
    served = sum(reply.has_content() for reply in replies)
    assert 3 < served == len(east.rounds_charged("East")) < 20
    assert all("privacy budget" in refusal(reply) for reply in replies[served:])


def test_noise_is_fresh_unless_the_whole_request_repeats(east):
    first = update(east.ask_to_train("East"))
    assert np.array_equal(update(east.ask_to_train("East")), first)
    assert east.rounds_charged("East") == [1]
    east.ask_to_train("East", weight=0.2)
    assert not np.array_equal(update(east.ask_to_train("East", attempt=1)), first)
    assert east.rounds_charged("East") == [1, 1, 1]


def test_a_test_seed_never_decides_noise(tmp_path):
    twins = [LoopbackFederation.create(tmp_path / n, 1, UNLIMITED, test_seed=0) for n in "ab"]
    bare = {"mechanism": "none", "clip_norm": None}
    assert np.array_equal(*(update(twin.ask_to_train("East", plan=bare)) for twin in twins))
    assert not np.array_equal(*(update(twin.ask_to_train("East")) for twin in twins))


@pytest.mark.parametrize("trainer", ["fused", "opacus"])
def test_huge_weights_cannot_round_the_noise_away(tmp_path, trainer):
    """With weights so large that only the bare gradient's side of a threshold could show."""
    federation = LoopbackFederation.create(tmp_path, 1, UNLIMITED, test_share=0.0, rows=400)
    kit, linear = federation.regions["East"], MODEL.replace(hidden=())
    edit(kit.policy_file, trainers=[trainer])
    rows = records(kit).rows.train
    # Equal weights give both classes one half, so each record's gradient is known exactly.
    signs = 0.5 - rows.y
    clipped = np.minimum(1, 0.1 / np.sqrt(0.5 * ((rows.x**2).sum(axis=1) + 1)))
    gradients = (signs * clipped) @ rows.x
    cell = int(np.abs(gradients).argmax())
    # The bare step is just past half of the weights' spacing. The noise is a tenth of it.
    weight, spacing = 1.5 * 2**10, 2.0**-13
    rate = 0.501 * spacing * len(rows) / abs(gradients[cell])
    noise = float(abs(gradients[cell]))
    plan = {"batch_size": len(rows), "steps": 1, "learning_rate": float(rate), "clip_norm": 0.1}
    asked = {"plan": plan | {"noise_multiplier": noise}, "architecture": linear, "trainer": trainer}
    replies = [federation.ask_to_train("East", weight, round=n, **asked) for n in range(1, 31)]
    moved = sum(read_update(reply.content, linear.size)[cell] != 0 for reply in replies)
    assert 2 < moved < 28


@pytest.mark.parametrize(("mechanism", "grid"), [("gaussian", 2.0**-5), ("dp_sgd", 2.0**-13)])
def test_an_update_leaves_on_a_grid_far_finer_than_its_noise(east, mechanism, grid):
    plan = {"mechanism": mechanism, "noise_multiplier": 3.0, "steps": 1}
    cells = update(east.ask_to_train("East", weight=0.0, plan=plan)) / grid
    assert np.array_equal(cells, np.rint(cells))
    assert (cells % 2).any() and 30 < cells.std() < 200


def test_an_error_that_quotes_a_record_stays_at_home(east, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("Ada earns 61,000")

    monkeypatch.setattr(updates, "local_updates", fail)
    reply = east.ask_to_train("East")
    assert (reply.error.code, "Ada" in reply.error.reason) == (FAILED, False)
    assert "Ada" in caplog.text
    assert east.rounds_charged("East") == [1]


def test_a_lost_ledger_refuses_without_naming_a_path(east):
    east.regions["East"].ledger().path.unlink()
    for reply in (east.ask_to_train("East"), east.send("East", HELLO, RecordDict())):
        assert refusal(reply) == "its ledger is damaged or cannot be written"


def test_the_greeting_is_the_same_whatever_the_records_are(east, tmp_path):
    east.ask_to_train("East")
    first = Introduction.read(east.send("East", HELLO, RecordDict()).content)
    staff("West", 350).assign(region="East").to_csv(tmp_path / "data" / "East.csv", index=False)
    records.cache_clear()
    assert Introduction.read(east.send("East", HELLO, RecordDict()).content) == first
    assert first.budget.spent > 0


def test_accuracy_leaves_only_with_noise_and_the_policys_consent(east):
    kit = east.regions["East"]
    assert "privacy budget" in refusal(east.send("East", "train", evaluation(kit, 0.0)))
    counts = confusion(east.send("East", "train", evaluation(kit, 1000.0)))
    assert (counts[1], counts[3]) != (0, 0)  # the model never predicts the second class
    assert len(kit.ledger().spends()) == 1
    edit(kit.policy_file, metrics=[])
    assert "no accuracy" in refusal(east.send("East", "train", evaluation(kit, 1000.0)))


def test_a_model_that_magnifies_rounding_is_counted_one_record_at_a_time(tmp_path):
    federation = LoopbackFederation.create(tmp_path, 1, UNLIMITED)
    kit, (architecture, model) = federation.regions["East"], rounding_model(MODEL.inputs)
    edit(kit.policy_file, metrics=["accuracy"])
    reply = federation.send("East", "train", evaluation(kit, 0.0, architecture, model))
    test = records(kit).rows.test
    alone = np.array(
        [model_for(architecture).outputs(model, x[None], isolated=True).argmax() for x in test.x]
    )
    assert list(confusion(reply)) == np.bincount(test.y * 2 + alone).tolist()


def test_a_batch_too_large_to_sum_exactly_is_refused():
    plan = RegionPlan(
        name="East",
        rows=50_000,
        batch_size=16_384,
        steps=1,
        learning_rate=0.1,
        mechanism="dp_sgd",
        noise_multiplier=2.0,
        clip_norm=1.0,
    )
    node = Node("East", schema_from(yaml.safe_load(SCHEMA)), BUDGET, 2**20, compiled=True)
    larger = plan.replace(batch_size=16_385)

    def objection(plan):
        return TrainingQuery(architecture=MODEL, plan=plan).objection(node, "plain", 1)

    assert objection(plan) is None
    assert "at most 16,384" in objection(larger)
    assert objection(larger.replace(mechanism="gaussian")) is None


def test_a_node_without_the_compiled_step_refuses_to_train_in_torch(east, monkeypatch):
    monkeypatch.setattr(kernels, "available", False)
    kit = east.regions["East"]
    assert "lacks the compiled step" in refusal(east.ask_to_train("East"))
    with pytest.raises(FedprivError, match=r"East would refuse: it lacks the compiled step"):
        east.submit("run", "mechanism.epsilon=1")
    assert "refuses DP-SGD" in next(check_node(kit)).text
    assert kit.ledger().spends() == []
    assert update(
        east.ask_to_train("East", plan={"mechanism": "gaussian", "noise_multiplier": 9.0})
    ).any()
    edit(kit.policy_file, trainers=["fused", "opacus"])
    assert update(east.ask_to_train("East")).any()
    assert "hostile server" in next(check_node(kit)).text


def test_a_binned_model_and_its_scores_need_neither_the_compiled_step_nor_torch(east, monkeypatch):
    monkeypatch.setattr(kernels, "available", False)
    monkeypatch.setattr("fedpriv.models.dense.stacked.train", None)
    run = east.submit("run", "model=wide_deep", "mechanism.epsilon=1", "train.batch_size=null")
    assert run.results()["utility"]["scored_by"] == ["East"]


def test_very_noisy_questions_still_use_up_the_budget_and_a_repeat_reads_no_record(
    east, monkeypatch
):
    for number in range(1, 6):
        last = update(east.ask_to_train("East", plan={"noise_multiplier": 1e5}, round=number))
    budget = Introduction.read(east.send("East", HELLO, RecordDict()).content).budget
    assert budget.share(budget.spent) == pytest.approx(5 / 20_000)
    monkeypatch.setattr(updates, "local_updates", None)
    again = update(east.ask_to_train("East", plan={"noise_multiplier": 1e5}, round=5))
    assert np.array_equal(again, last) and len(east.rounds_charged("East")) == 5


def test_a_bundle_with_code_or_another_app_is_refused(east, tmp_path):
    kit = east.regions["East"]
    write_bundle(tmp_path / "app", {})
    own = build_fab_from_disk(tmp_path / "app")

    def changed(name, edit_text):
        out = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(own)) as old, zipfile.ZipFile(out, "w") as new:
            texts = {each: old.read(each).decode() for each in old.namelist()}
            for each, text in (texts | {name: edit_text(texts.get(name))}).items():
                new.writestr(each, text)
        return out.getvalue()

    def answer(bundle, message_type="train"):
        east.connect()
        context = Context(1, 2, {"partition-id": 0}, RecordDict(), {"kit": "/elsewhere"})
        message = Message(train_content(kit), 2, message_type)
        message.metadata.__dict__["_message_id"] = "id"
        return supernode.answer(message, context, bundle, kit)

    other_app = changed("pyproject.toml", lambda text: text.replace("app.client:", "other:"))
    for bundle in (changed("fedpriv/__init__.py", lambda _: "print()"), other_app, b"junk"):
        assert "only the fedpriv that its operator installed" in refusal(answer(bundle))
    assert "no such type" in refusal(answer(own, "query.shell"))
    assert east.rounds_charged("East") == []
    assert update(answer(own)).any()
    assert east.rounds_charged("East") == [1]


def test_scoring_opens_no_aggregation_that_the_policy_forbids(east):
    kit = east.regions["East"]
    edit(kit.policy_file, aggregations=["secure"])
    content = train_content(kit, aggregation="ckks", scored_at=1000.0)
    assert "does not allow aggregation=ckks" in refusal(east.send("East", "train", content))
    assert "aggregation=plain" in refusal(east.send("East", "train", evaluation(kit, 1000.0)))
