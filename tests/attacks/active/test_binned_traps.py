"""Traps against runs of the binned models, and on tables of few columns."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from support import small_run

from fedpriv.attacks.active.layers import layer_for
from fedpriv.attacks.active.reconstruction import rebuild
from fedpriv.models.binned.bins import bins_of
from fedpriv.privacy.policy import Policy
from fedpriv.queries.query import Node
from fedpriv.queries.updates import TrainingQuery
from fedpriv.runs.measures.malicious_server import membership
from fedpriv.runs.measures.malicious_server.membership import measure_trap_membership
from fedpriv.runs.measures.malicious_server.reconstruction import (
    measure_trap_reconstruction,
    occurs_in,
)
from fedpriv.runs.measures.malicious_server.replays import access_to
from fedpriv.store import truth

SCHEMA = """
format: 1
inferred: false
target: {target}
features:
- {{name: age, kind: number, min: 18, max: 70, whole: true}}
- {{name: hours, kind: number, min: 0, max: 60, whole: true}}
- {{name: team, kind: category, categories: [x, y, z]}}
"""
TARGETS = {"quit": '{column: quit, classes: ["no", "yes"]}', "pay": "{column: pay, min: 0, max: 9}"}
ADDITIVE, SHARED = ("model=additive", "model.hidden=null"), "mechanism=distributed"


def narrow_run(folder, *words, target="quit"):
    generator, rows = np.random.default_rng(0), 1400
    table = {
        "age": generator.integers(18, 71, rows),
        "hours": np.where(generator.random(rows) < 0.1, np.nan, generator.integers(0, 61, rows)),
        "team": generator.choice(list("xyz"), rows),
        "quit": generator.choice(["no", "yes"], rows),
        "pay": generator.uniform(0, 9, rows),
    }
    pd.DataFrame(table).to_csv(folder / "staff.csv", index=False)
    (folder / "staff.yaml").write_text(SCHEMA.format(target=TARGETS[target]))
    own = f"dataset.path={folder / 'staff.csv'}", f"dataset.schema={folder / 'staff.yaml'}"
    usual = "dataset=table", "dataset.rows=null", "dataset.regions=3", "randomness=seeded"
    return small_run(folder / "run", *usual, *own, *words)[0]


@pytest.mark.parametrize("target", TARGETS)
def test_without_noise_traps_rebuild_nearly_every_row_with_its_target(tmp_path, target):
    run = narrow_run(tmp_path, *ADDITIVE, "mechanism=none", "train.rounds=16", target=target)
    (found,) = measure_trap_reconstruction(run, run.settings)
    assert found.sure_right >= 0.98 * found.sure_rows
    assert found.member_share > 0.8 and found.chance_share < 0.1


def test_rows_come_back_although_weights_make_each_round_draw_others(tmp_path):
    run = narrow_run(tmp_path, *ADDITIVE, "mechanism=none", "train.rounds=16")
    regions = truth.load_regions(run)
    own = regions[0].train
    weighted = replace(regions[0], train=replace(own, weight=np.full(len(own), 0.6, np.float32)))
    access = access_to(run.recipe, run.manifest.table_schema, [weighted], run.settings, 0)
    rows = rebuild(access, weighted.name, 15)
    columns = run.recipe.architecture.binning.columns
    right = occurs_in(bins_of(columns, rows.x[rows.sure]), bins_of(columns, own.x))
    assert right.all() and len(right) > len(own) / 4


def test_a_node_accepts_every_model_that_the_traps_send(tmp_path):
    run = narrow_run(tmp_path, *ADDITIVE, SHARED, "mechanism.noise_multiplier=0.01")
    schema, plan, sent = run.manifest.table_schema, run.recipe.regions[0], []
    access = access_to(run.recipe, schema, truth.load_regions(run), run.settings, 0)

    def ask(region, architecture, model, rounds):
        sent.append((architecture, model))
        return access.ask(region, architecture, model, rounds)

    rebuild(replace(access, ask=ask), plan.name, 4)
    layer = layer_for(access)
    units = np.zeros((layer.usable_units(plan), len(layer.scale)))
    sent.append(layer.model(layer.against(plan, units, np.zeros(len(units), int), 1e-6)))
    node = Node(plan.name, schema, Policy.proposed(1), 512, compiled=False)
    for architecture, model in sent:
        query = TrainingQuery(architecture=architecture, plan=plan)
        assert query.objection(node, "pinned", 1) is None
        assert query.objection_to_model(model, "pinned") is None


@pytest.mark.parametrize("model", [ADDITIVE, ("model.hidden=[64]",)], ids=["additive", "dense"])
def test_few_people_are_tested_again_until_the_gaussian_auc_shows(tmp_path, model):
    run = narrow_run(tmp_path, *model, SHARED, "mechanism.noise_multiplier=2")
    (found,) = measure_trap_membership(run, run.settings)
    ratio = run.recipe.regions[0].counting_noise_ratio
    shift = math.sqrt(2 + ratio**-2 if ratio else 3) / 2
    low, high = found.auc_interval
    assert "drawn afresh" in found.knowledge and high - low < 0.04
    assert found.auc == pytest.approx(ndtr(shift / math.sqrt(2)), abs=0.025)
    assert found.controls.shuffled.auc == pytest.approx(0.5, abs=0.03)


def test_answers_that_the_replays_do_not_follow_read_as_chance(tmp_path, monkeypatch):
    run, real = narrow_run(tmp_path, *ADDITIVE, "mechanism=none"), membership._redrawn

    def unheeded(trial, regions, seed, number):
        return real(trial, regions, seed, number + 1)[0], regions

    monkeypatch.setattr(membership, "_redrawn", unheeded)
    (found,) = measure_trap_membership(run, run.settings)
    assert found.auc == pytest.approx(0.5, abs=0.03)


def test_a_region_without_rows_is_passed_over_quietly(tmp_path, monkeypatch):
    run = narrow_run(tmp_path, "model.hidden=[64]", "membership.effort=0.05")
    first, *others = truth.load_regions(run)
    empty = replace(first, train=first.train.take(slice(0)), test=first.test.take(slice(0)))
    monkeypatch.setattr(truth, "load_regions", lambda _: [empty, *others])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        (found,) = measure_trap_membership(run, run.settings)
    assert first.name not in found.regions
