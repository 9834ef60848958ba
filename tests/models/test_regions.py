"""The region in a binned model: what it learns, what it releases, and who gets which model."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from deploy.federations import LoopbackFederation
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import fedpriv
from fedpriv.cli.main import main
from fedpriv.core.errors import FedprivError
from fedpriv.core.rows import Rows
from fedpriv.core.settings.dataset import Dialect
from fedpriv.core.settings.overrides import with_values
from fedpriv.datasets.load import load_table
from fedpriv.datasets.region_input import with_region_inputs
from fedpriv.datasets.schema import Schema
from fedpriv.deploy.coordinator import session
from fedpriv.jobs.federations import Federation, one_table, train_federations
from fedpriv.jobs.planning import plan_training
from fedpriv.models.export import ExportedModel
from fedpriv.models.registry import model_for
from fedpriv.privacy.policy import Policy
from fedpriv.privacy.randomness import SeededStream
from fedpriv.queries.by_recipe import query_in
from fedpriv.queries.query import NODE_RESOURCES, Node
from fedpriv.runs.region_levels import levels_in
from fedpriv.store import truth

NAMES = ["East", "Middle", "North", "South", "West"]
OFFSETS = np.linspace(-1.5, 1.5, len(NAMES))
SCHEMA = {
    "inferred": False,
    "target": {"column": "y", "classes": ["no", "yes"]},
    "region": {"column": "office"},
    "features": [{"name": name, "kind": "number", "min": -3, "max": 3} for name in "ab"],
}
SHARED = {"mechanism": "distributed", "model": "auto", "mechanism.epsilon": 1}


def people(rows, offsets=OFFSETS, slopes=0.0):
    random = np.random.default_rng(0)
    office, (a, b) = random.integers(len(NAMES), size=rows), random.normal(size=(2, rows))
    odds = a + (offsets + slopes * OFFSETS * b[:, None])[np.arange(rows), office]
    return pd.DataFrame(
        {"office": np.array(NAMES)[office], "a": a, "b": b}
        | {"y": np.where(random.random(rows) < expit(odds), "yes", "no")}
        | {"pay": odds.clip(-4, 4), "w": random.uniform(0.2, 1, rows)}
    )


class Planned:
    """A table's regions and their recipe, to be trained in this process."""

    def __init__(self, table, values=SHARED, schema=SCHEMA):
        settings = with_values({}, {"dataset": "table", **values})
        data = load_table(table, settings.dataset, 0, schema=Schema.from_dict(schema))
        self.schema = data.schema
        self.recipe = plan_training(settings, data.schema, data.sizes, real=data.real)
        self.model = model_for(self.recipe.architecture)
        self.regions = [
            with_region_inputs(r, self.model.architecture.regions) for r in data.regions
        ]
        self.test = Rows.concat([region.test for region in self.regions])
        self.start = self.model.initial_weights(np.random.default_rng(0))

    def train(self, copies=1, rounds=None):
        """Return each copy's last round."""
        table, members = one_table({region.name: region.train for region in self.regions})
        jobs = [Federation(self.recipe, self.start, members, (at,)) for at in range(copies)]
        *_, last = train_federations(table, jobs, numbers=rounds)
        return last

    def odds(self, weights, x):
        return np.diff(self.model.outputs(weights, x))[:, 0]

    def auc(self):
        return roc_auc_score(self.test.y, self.odds(self.train()[0].after, self.test.x))

    def offsets(self, weights):
        """Return each region's log-odds less the national model's, for one person."""
        x = np.array([region.test.x[0] for region in self.regions])
        x[:, :4] = 0
        return self.odds(weights, x) - self.odds(weights, x[:, :4])


def test_offsets_are_learnt_around_the_national_model():
    planned = Planned(people(8000))
    found = planned.offsets(planned.train()[0].after)
    # Clipping stretches all log-odds, which a run's calibration takes back.
    stretch = found @ OFFSETS / (OFFSETS @ OFFSETS)
    assert 0.9 < stretch < 1.35 and found / stretch == pytest.approx(OFFSETS, abs=0.15)


def test_regions_that_do_not_differ_stay_near_the_national_model():
    planned = Planned(people(8000, offsets=0.0))
    found = [planned.offsets(each.after) for each in planned.train(copies=3)]
    # Each region's own rows alone would give offsets with a standard error of 0.066.
    assert np.sqrt(np.mean(np.square(found))) < 0.04


def test_slopes_that_differ_are_learnt_where_the_rows_allow():
    table = people(20_000, offsets=0.0, slopes=1.0)
    assert Planned(table).auc() > Planned(table, SHARED | {"model.regions": False}).auc() + 0.05
    few = Planned(people(3000), SHARED | {"model": "wide_deep"})
    assert few.model.binning.columns[-1].smooth_terms == 0


@pytest.mark.parametrize(
    ("values", "changes"),
    [
        (SHARED, {}),
        (SHARED | {"train.class_weights": [1, 3]}, {}),
        (SHARED | {"mechanism.epsilon": 8}, {"weight": {"column": "w", "max": 1}}),
        (SHARED | {"mechanism": "dp_sgd"}, {"target": {"column": "pay", "min": -4, "max": 4}}),
    ],
)
def test_intervals_cover_each_regions_own_records(values, changes):
    table = people(6000)
    planned, covered = Planned(table, values, SCHEMA | changes), []
    own = table["pay"] if "target" in changes else table["y"] == "yes"
    trained = [region.train for region in planned.regions]
    exact = [np.average(own[rows.source], weights=rows.weight) for rows in trained]
    for seen in planned.train(copies=120, rounds=[1]):
        (levels,) = levels_in(seen.after, seen.queries, seen.weights, planned.schema).levels
        covered += [each.low <= true <= each.high for each, true in zip(levels, exact, strict=True)]
    # With weights, an interval also has room for the sample's error.
    assert 0.93 <= np.mean(covered) <= (1 if "weight" in changes else 0.98)


@pytest.mark.parametrize("number", [1, 2])
def test_a_regions_own_coordinates_get_every_regions_noise_and_no_more_than_the_clip(number):
    planned = Planned(people(20_000))
    weights = planned.train(rounds=[1, 2, 3])[0].after
    query = query_in(planned.recipe, number, planned.recipe.regions[0])
    rows = planned.regions[0].train.take(slice(30))

    def answer(rows, seed):
        return query.answer(weights, rows, SeededStream(seed), NODE_RESOURCES)

    moved = [answer(rows.take(slice(n + 1)), 0) - answer(rows.take(slice(n)), 0) for n in range(30)]
    assert 0.99 < np.linalg.norm(moved, axis=1).max() / query.sensitivity <= 1
    # No coordinate is spared, not even those that only another region fills.
    deviations = np.std([answer(rows, seed) for seed in range(100)], axis=0) / query.stddev
    assert deviations.min() > 0.7 and deviations.mean() == pytest.approx(1, abs=0.03)


def test_a_sum_without_noise_gets_no_regions_as_it_would_show_their_parts():
    table, hidden = people(500), {"model": "additive", "mechanism": "none", "aggregation": "secure"}
    assert Planned(table, hidden).model.architecture.regions is None
    with pytest.raises(FedprivError, match="hide too little"):
        Planned(table, hidden | {"model.regions": True})
    open_ = Planned(table, hidden | {"aggregation": "plain"})
    query = query_in(open_.recipe, 1, open_.recipe.regions[0])
    node = Node("East", open_.schema, Policy.proposed(1.0, 1e-5), 1000, True)
    assert "its part of a hidden sum" in query.objection(node, "secure", 1)


def test_simulated_regions_enter_only_when_asked_for():
    table, schema = people(500), SCHEMA | {"region": None}
    assert Planned(table, schema=schema).model.architecture.regions is None
    asked = Planned(table, SHARED | {"model.regions": True}, schema).model.architecture.regions
    assert (asked.column, len(asked.names)) == ("region", 7)
    with pytest.raises(FedprivError, match="cannot tell the regions apart"):
        Planned(table, {"model.regions": True})


def test_a_release_names_no_small_region_and_answers_for_it_nationally(tmp_path, capsys):
    table = people(6000)
    table.loc[:2, "office"] = "Hamlet"
    values = SHARED | {"model": "wide_deep", "train.rounds": 8, "attacks": []}
    run = fedpriv.train(table, schema=SCHEMA, out=tmp_path / "run", settings=values)
    assert main(["release", str(run.path), str(tmp_path / "out")]) == 0
    published = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert b"How the regions differ" in published and b"Hamlet" not in published

    offices = [*NAMES, "north", "Hamlet", ""]
    new = pd.DataFrame({"office": offices, "a": 0.5, "b": -1.0})
    found = run.predict(new)["probability_yes"].to_numpy()
    national = run.predict(new.drop(columns="office"))["probability_yes"].to_numpy()
    assert found[0] < national[0] < found[4] and found[5] == found[2]
    assert found[6:].tolist() == national[6:].tolist()
    assert "does not know (Hamlet)" in " ".join(capsys.readouterr().err.split())

    new.to_csv(tmp_path / "new.csv", index=False)
    exported = ExportedModel.open(tmp_path / "out" / "model.onnx")
    from_file = exported.predict(tmp_path / "new.csv", Dialect())["probability_yes"]
    assert from_file.to_numpy() == pytest.approx(found, abs=1e-5)
    runtime = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx")
    feed = {name: new[[name]].to_numpy(np.float32) for name in "ab"}
    assert runtime.run(None, feed)[1][:, 1] == pytest.approx(national, abs=1e-5)
    feed["office"] = new[["office"]].to_numpy(object)
    assert runtime.run(None, feed)[1][:, 1] == pytest.approx(found, abs=1e-5)


def test_an_estimator_reads_the_values_that_a_schema_gathers_into_regions(tmp_path):
    table, groups = people(3000), {"Low": NAMES[:2], "Mid": NAMES[2:3], "High": NAMES[3:]}
    schema = SCHEMA | {"region": {"column": "office", "groups": groups}}
    x, model = table[["a", "b"]], fedpriv.FederatedClassifier(epsilon=8, schema=schema)
    model.set_params(settings={"train.rounds": 8}).fit(x, table["y"], region=table["office"])
    offices = ["East", "Middle", "Low", "West", "Abroad"]
    same = x.iloc[[0] * len(offices)]
    with pytest.warns(UserWarning, match="Abroad"):
        found = model.predict_proba(same, region=offices)[:, 1]
    assert found[0] == found[1] == found[2] < found[4] < found[3]
    assert found[4] == model.predict_proba(same)[0, 1]
    feed = {name: same[[name]].to_numpy(np.float32) for name in "ab"}
    runtime = onnxruntime.InferenceSession(model.export(tmp_path / "model.onnx"))
    answers = runtime.run(None, feed | {"office": np.array(offices, object)[:, None]})
    assert answers[1][:, 1] == pytest.approx(found, abs=1e-5)


@pytest.mark.usefixtures("undrawn")
def test_real_nodes_each_count_as_their_own_region(tmp_path, monkeypatch):
    made = LoopbackFederation.create(tmp_path, 3, Policy.proposed(400.0, 1e-5))
    monkeypatch.setattr(session, "connect", made.connect)
    study = fedpriv.Study(made.coordinator.folder)
    run = study.train("left", epsilon=30, settings={"model": "additive", "train.rounds": 3})._saved
    assert not truth.known_regions(run)
    terms, counts = run.recipe.architecture.regions, run.round(1).model
    assert terms.names == tuple(made.regions)
    table = counts[-3 * terms.cells :].reshape(3, -1) / terms.weight
    assert table.sum(axis=1) == pytest.approx([1 / 3] * 3, abs=0.05)
