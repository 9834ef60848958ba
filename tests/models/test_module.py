"""A user's own torch module: what it may be, how it trains, and when its code may run."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import yaml
from deploy.federations import SCHEMA, LoopbackFederation, edit, staff
from deploy.federations import settings as deployed_settings
from opacus import GradSampleModule
from opacus.accountants import PRVAccountant
from own_modules import Embedded, Normed, batch_normed
from sklearn.metrics import roc_auc_score
from support import REPOSITORY, fedpriv_command, loopback_only
from torch import nn

import fedpriv
from fedpriv.attacks.membership.interface import Attacker
from fedpriv.attacks.membership.regression import module as module_attacks
from fedpriv.cli.main import main
from fedpriv.core.recipe import Architecture
from fedpriv.core.rows import Rows
from fedpriv.core.settings.run import MembershipAttack
from fedpriv.datasets.encoding import Block, Encoding
from fedpriv.deploy.coordinator.submit import submit
from fedpriv.models.module import sources
from fedpriv.models.module.model import columns_of, describe
from fedpriv.models.registry import model_for
from fedpriv.models.tasks.classification import Classification
from fedpriv.runs.measures.trial import draw_trial
from fedpriv.store import truth
from fedpriv.store.observers import observe

STAFF = pd.concat([staff(name, 100) for name in ("East", "North", "South")], ignore_index=True)
QUICK = {"train.rounds": 2, "train.batch_size": 35, "attacks": [], "randomness": "seeded"}
FEW_SHADOWS = {"membership.shadows": 4}
BLOCKS = (Block("grade", "category", 0, 4), Block("age", "number", 4, 5))


@pytest.fixture(autouse=True)
def _nothing_is_permitted(monkeypatch):
    monkeypatch.setenv(sources.PERMITTED, "")
    monkeypatch.setattr(sources, "_served", set())
    monkeypatch.setattr("fedpriv.report.present.write_run_page", lambda *arguments: None)


def train(model, table=STAFF, out=None, **settings):
    chosen = QUICK | {key.replace("__", "."): value for key, value in settings.items()}
    return fedpriv.train(
        table, schema=yaml.safe_load(SCHEMA), model=model, out=out, settings=chosen
    )


def model_and_rows():
    spec = describe("own", BLOCKS, Classification(2))
    model = model_for(Architecture(inputs=5, hidden=(), classes=2, module=spec))
    generator = np.random.default_rng(0)
    x = np.column_stack([np.eye(4)[generator.integers(4, size=30)], generator.normal(size=30)])
    rows = Rows(x.astype(np.float32), generator.integers(2, size=30), np.arange(30))
    return model, model.initial_weights(generator), rows


def test_an_embedding_and_a_layer_norm_train_to_the_epsilon_of_opacus():
    attacks = ["loss", "update_cosine", "update_regression", "inversion", "canary"]
    settings = {"mechanism__epsilon": 4, "train__rounds": 8, "train__learning_rate": 0.5}
    run = train(Embedded, attacks=attacks, baselines=False, **settings)
    assert run.summary["utility"]["auc"] > 0.85
    assert run.attacks["auc"].notna().to_dict() == {name: name in attacks[:3] for name in attacks}
    region, accountant = run.privacy.loc["East"], PRVAccountant()
    accountant.history = [(region["noise_multiplier"], 35 / 70, 8 * 2)]
    assert region["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5), abs=0.03)

    blocks = Encoding(run._saved.manifest.table_schema).blocks
    module = Embedded(blocks[-1].stop, 2, {b.name: slice(b.start, b.stop) for b in blocks})
    state = safetensors.torch.load_file(run.path / "model.safetensors")
    slope, shift = state.pop("fedpriv.calibration", (1, 0))
    module.load_state_dict(state)
    rows = truth.load_regions(run._saved)[0].test
    logits = module(torch.tensor(rows.x)).detach()
    expected = torch.sigmoid(slope * (logits[:, 1] - logits[:, 0]) + shift)
    found = run.predict(STAFF.iloc[rows.source])["probability_yes"]
    np.testing.assert_allclose(found, expected, atol=0.05)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("served", [False, True])
def test_the_gradients_are_those_of_the_hooks_of_opacus(served):
    with sources.given("own", Embedded):
        model, weights, rows = model_and_rows()
        if served:
            sources.serve("own")
        found = model.clipped_gradient_sum(weights, rows, 3.0)
    twin = Embedded(5, 2, {"grade": slice(0, 4)})
    nn.utils.vector_to_parameters(torch.tensor(weights), twin.parameters())
    outputs = GradSampleModule(twin, loss_reduction="sum")(torch.tensor(rows.x))
    nn.functional.cross_entropy(outputs, torch.tensor(rows.y), reduction="sum").backward()
    each = torch.cat([p.grad_sample.flatten(1) for p in twin.parameters()], dim=1).detach()
    norms = each.norm(dim=1, keepdim=True)
    assert norms.min() < 3 < norms.max()
    np.testing.assert_allclose(found, (each * (3 / norms).clamp(max=1)).sum(dim=0), atol=1e-4)


class CentresInTraining(Normed):
    def forward(self, x):
        return super().forward(x - 50 * x.mean(dim=0) if self.training else x)


def with_dropout(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Dropout(0.5), nn.Linear(8, outputs))


@pytest.mark.parametrize("make", [CentresInTraining, with_dropout])
def test_a_record_changes_no_other_records_gradient(make):
    with sources.given("own", make):
        model, weights, rows = model_and_rows()
        parts = (rows, rows.take(slice(1)), rows.take(slice(1, None)))
        whole, first, rest = (model.clipped_gradient_sum(weights, part, 0.1) for part in parts)
    assert first.any()
    np.testing.assert_allclose(whole, first + rest, atol=1e-5)


class FailsOnARecord(Normed):
    def forward(self, x):
        return super().forward(x) + torch.zeros(9).gather(0, x[:, 4].abs().long())[:, None]


def test_on_a_node_a_record_on_which_the_module_fails_counts_for_nothing():
    with sources.given("own", FailsOnARecord):
        model, weights, rows = model_and_rows()
        sources.serve("own")
        rows.x[0, 4] = 100
        whole = model.clipped_gradient_sum(weights, rows, 0.1)
        rest = model.clipped_gradient_sum(weights, rows.take(slice(1, None)), 0.1)
    np.testing.assert_array_equal(whole, rest)


class Centres(Normed):
    def forward(self, x):
        return super().forward(x - x.mean(dim=0))


class Remembers(Normed):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("mean", torch.zeros(inputs))

    def forward(self, x):
        if self.training:
            self.mean = x.mean(dim=0)
        return super().forward(x)


class Branches(Normed):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def around(layer):
    return nn.Sequential(nn.LazyLinear(4), layer, nn.Linear(4, 2))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (batch_normed, r"BatchNorm1d \(layer 1\).*LayerNorm"),
        (around(nn.BatchNorm1d(4, affine=False, track_running_stats=False)), "BatchNorm1d"),
        (around(nn.Embedding(4, 4, max_norm=1)), "max_norm"),
        (around(nn.LSTM(4, 4)), "LSTM.*Opacus"),
        (Centres, "another answer when it is alone"),
        (Remembers, "keeps something of the rows"),
        (Branches, "fails on made-up rows"),
        (nn.LazyLinear(3), r"Return \(6, 2\)"),
        (lambda inputs, outputs: "a network", "must make a torch.nn.Module"),
        ("module", "need each other"),
    ],
)
def test_what_dp_cannot_handle_is_refused_before_a_folder_is_made(model, cause):
    with pytest.raises(fedpriv.FedprivError, match=cause):
        train(model)
    assert not Path("runs").exists()


@pytest.mark.drill
def test_a_ready_made_module_starts_from_its_weights_and_is_left_as_it_was():
    width = Encoding(train("dense", trainer="fused")._saved.manifest.table_schema).width
    module = Normed(width, 2)
    module.first.requires_grad_(False)
    before = {name: each.clone() for name, each in module.state_dict().items()}
    run = train(module, mechanism="distributed", train__batch_size=None)
    after = safetensors.torch.load_file(run.path / "model.safetensors")
    assert [name for name in before if torch.equal(before[name], after[name])] == [
        "first.weight",
        "first.bias",
    ]
    assert all(torch.equal(before[name], each) for name, each in module.state_dict().items())
    assert run._saved.round(0).model[-2:].tolist() == before["last.bias"].tolist()


@pytest.mark.parametrize("few_records", [3000, 0])
def test_regression_finds_the_members_in_updates_without_noise(few_records, monkeypatch):
    monkeypatch.setattr(module_attacks, "_FEW_RECORDS", few_records)
    table = STAFF.assign(team=np.random.default_rng(0).integers(40, size=300).astype(str))
    table["team"] = "team " + table["team"]
    saved = train(Embedded, table, mechanism="none", train__batch_size=70)._saved
    trial = draw_trial(truth.load_regions(saved), saved.recipe.names, 1.0, 0)
    little = saved.settings.membership.replace(effort=0.003)
    attacker = Attacker(trial.candidates, trial.population, little, saved.settings)
    with sources.given(saved.settings.model.path, Embedded):
        scores = module_attacks.regression(observe(saved, "server"), attacker).scores
    assert roc_auc_score(trial.member, scores) > 0.9
    shuffled = np.random.default_rng(0).permutation(trial.member)
    assert roc_auc_score(shuffled, scores) == pytest.approx(0.5, abs=0.1)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Put `watched:Normed` on the path, and return whether it was imported since the last call."""
    (tmp_path / "watched.py").write_text("from own_modules import Normed\n")
    monkeypatch.syspath_prepend(tmp_path)

    def since_last_call():
        os.environ[sources.PERMITTED] = ""
        return sys.modules.pop("watched", None) is not None

    yield since_last_call
    since_last_call()


OWN = ["model=module", "model.path=watched:Normed", "train.rounds=1"]
SMALL = ["dataset=table", "dataset.path=staff.csv", "dataset.target=left", "dataset.region=region"]
SMALL += ["dataset.schema=inferred", "randomness=seeded"]


def test_a_stored_run_imports_nothing_unasked(imported, capsys):
    STAFF.to_csv("staff.csv", index=False)
    assert main(["run", *OWN, *SMALL, "attacks=[]", "out=own"]) == 0
    assert imported()
    run = fedpriv.open_run("own")
    assert "model=module 'model.path=" in run.summary["command"]
    assert run._repr_html_() and len(run.privacy) == 3
    for command in (["predict", "own", "staff.csv"], ["attack", "own"], ["resume", "own"]):
        capsys.readouterr()
        assert main(command) != 0
        assert "FEDPRIV_MODULES=watched:Normed" in capsys.readouterr().err
    with pytest.raises(fedpriv.FedprivError, match="imports no code unasked"):
        run.predict(STAFF)
    assert not imported()

    by_class = fedpriv.open_run("own", module=Normed).predict(STAFF)
    assert not imported()
    pd.testing.assert_frame_equal(
        fedpriv.open_run("own", "watched:Normed").predict(STAFF), by_class
    )
    with pytest.raises(fedpriv.FedprivError, match="other weights"):
        fedpriv.open_run("own", module=Embedded).predict(STAFF)
    os.environ[sources.PERMITTED] = "watched:Normed"
    assert main(["predict", "own", "staff.csv"]) == 0


def test_a_stored_sweep_imports_nothing_unasked(imported, capsys):
    STAFF.to_csv("staff.csv", index=False)
    Path("sweep").mkdir()
    content = {"format": 1, "experiment": None, "command": "", "jobs": [[*OWN, *SMALL]]}
    Path("sweep/sweep.json").write_text(json.dumps(content))
    assert main(["resume", "sweep"]) != 0
    assert "imports no code unasked" in capsys.readouterr().err
    assert not imported()


def test_a_node_runs_a_module_only_if_its_policy_names_it(imported, tmp_path):
    federation = LoopbackFederation.create(tmp_path, regions=1)
    blocks = Encoding(federation.coordinator.schema()).blocks
    with sources.given("watched:Normed", Normed):
        spec = describe("watched:Normed", blocks, Classification(2))
    assert spec.columns == columns_of(blocks)

    def ask(**changes):
        network = Architecture(inputs=5, hidden=(), classes=2, module=spec.replace(**changes))
        return federation.ask_to_train("East", architecture=network, plan={"steps": 1})

    os.environ[sources.PERMITTED] = "watched:Normed"  # only the policy counts on a node
    assert "does not name that module" in ask().error.reason
    assert not imported()
    edit(federation.regions["East"].policy_file, modules=["watched:Normed", "absent:Net"])
    assert "not installed" in ask(path="absent:Net").error.reason
    assert "not the one" in ask(parameters=spec.parameters[1:]).error.reason
    assert "columns do not fit" in ask(columns=spec.columns[::-1]).error.reason
    assert federation.rounds_charged("East") == []
    words = [*OWN, "model.hidden=null", "train.local_steps=2"]
    run = submit(federation.coordinator, deployed_settings("own", *words), federation.connect)
    assert federation.rounds_charged("East") == [1]
    assert not np.array_equal(run.round(0).model, run.round(1).model)


@pytest.mark.drill
def test_ray_trains_a_module_as_this_process_does():
    STAFF.to_csv("staff.csv", index=False)
    words = ["run", "model=module", "model.path=own_modules:Embedded", "train.rounds=2", *SMALL]
    command = loopback_only(fedpriv_command(*words, "attacks=[]", "engine=ray", "out=ray"))
    folders = os.pathsep.join(map(str, [REPOSITORY, REPOSITORY / "tests"]))
    subprocess.run(command, env=os.environ | {"PYTHONPATH": folders}, check=True, timeout=300)
    assert main([*words, "attacks=[]", "out=here"]) == 0
    there, here = (fedpriv.open_run(name)._saved.round(2).model for name in ("ray", "here"))
    np.testing.assert_array_equal(there, here)


@pytest.mark.drill
@pytest.mark.parametrize("mechanism", ["gaussian", "sparse", "distributed"])
def test_every_attack_answers_on_a_module_that_predicts_amounts(mechanism):
    attacks = [*get_args(MembershipAttack), "attribute"]
    settings = {"mechanism": mechanism, "train.rounds": 2, "attacks": attacks}
    settings |= {"dataset.schema": "inferred", "randomness": "seeded"}
    run = fedpriv.train(
        STAFF, target="pay", region="region", model=Embedded, settings=settings | FEW_SHADOWS
    )
    assert run.attacks["auc"][["loss", "lira", "update_cosine", "update_regression"]].notna().all()
    assert run.explain()["effect"].notna().all()
