"""An attack can read neither the ground truth nor anything outside its observer's view."""

import dataclasses
import shutil
from functools import partial
from pathlib import Path

import grimp
import numpy as np
import pytest
from pydantic import BaseModel
from support import small_run

from fedpriv.attacks.membership.score import auc_figures
from fedpriv.core.settings.run import Settings
from fedpriv.runs.measures import membership
from fedpriv.runs.measures.known_leak import known_leak
from fedpriv.runs.measures.trial import draw_trial
from fedpriv.store import truth
from fedpriv.store.run import SavedRun

EVERY = ["loss", "gap", "shadow", "lira", "rmia", "update_cosine", "update_regression"]
SEED = 987654321


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    words = ("dataset.rows=700", "mechanism=none", f"seed={SEED}", "baselines=false")
    return small_run(tmp_path_factory.mktemp("isolation") / "run", *words)[0]


def calls(run, monkeypatch, names, observer):
    """What each attack was given on the real run, and its scores."""
    found, load = [], membership._load

    def spy(name, view, attacker):
        guesses = load(name)(view, attacker)
        found.append((load(name), view, attacker, guesses.scores))
        return guesses

    with monkeypatch.context() as patch:
        patch.setattr(membership, "_load", lambda name: partial(spy, name))
        # Without the spy, so that each control is attacked only once.
        patch.setattr(
            membership, "known_leak", lambda spied, *given: known_leak(load(*spied.args), *given)
        )
        settings = run.settings.replace(membership={"shadows": 4, "observers": [observer]})
        list(membership.measure_membership(run, settings, names))
    return found


def reachable(value):
    yield value
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from reachable(part)


def test_no_attack_module_can_import_the_truth_or_a_saved_run():
    graph = grimp.build_graph("fedpriv", cache_dir=None)
    for package in ("membership", "audit", "active", "attribute", "reconstruction"):
        for forbidden in ("fedpriv.store", "fedpriv.runs.measures"):
            assert not graph.chain_exists(f"fedpriv.attacks.{package}", forbidden, as_packages=True)


def test_attacks_get_no_path_seed_or_answer_and_need_no_file(run, tmp_path, monkeypatch):
    copy = SavedRun.open(shutil.copytree(run.path, tmp_path / "copy"))
    seen = calls(copy, monkeypatch, EVERY, "server")
    assert len(seen) == len(EVERY)
    shutil.rmtree(copy.path)
    for attack, view, attacker, scores in seen:
        for value in reachable((view, attacker)):
            assert not isinstance(value, Path | SavedRun | Settings)
            assert not (isinstance(value, np.ndarray) and value.dtype == bool)
            assert not (isinstance(value, int | str) and value in (SEED, str(copy.path)))
        uncached = dataclasses.replace(attacker, remember=lambda key, compute: compute())
        np.testing.assert_array_equal(attack(view, uncached).scores, scores)


def test_the_lists_order_says_nothing(run):
    trial = draw_trial(truth.load_regions(run), run.recipe.names, 1.0, SEED)
    low, high = auc_figures(np.arange(len(trial.member)) * 1.0, trial.member).auc_interval
    assert low < 0.5 < high


@pytest.mark.parametrize(
    ("observer", "names"), [("model", EVERY[:5]), ("region", EVERY[3:]), ("server", EVERY[5:])]
)
def test_changing_what_an_observer_cannot_see_changes_no_score(
    run, tmp_path, monkeypatch, observer, names
):
    """The server does see the changed updates, which shows that the change can be noticed."""
    copy = SavedRun.open(shutil.copytree(run.path, tmp_path / "copy"))
    shutil.rmtree(copy.path / "private/shadows", ignore_errors=True)
    own = run.recipe.names[0] if observer == "region" else None
    for saved in copy.rounds():
        updates = {name: u if name == own else u[::-1] for name, u in saved.updates.items()}
        hidden = observer == "model" and saved.number < run.recipe.rounds
        copy.save_round(dataclasses.replace(saved, updates=updates, model=saved.model + hidden))
    before, after = (calls(each, monkeypatch, names, observer) for each in (run, copy))
    same = [np.array_equal(a[-1], b[-1]) for a, b in zip(before, after, strict=True)]
    assert same == [observer != "server"] * len(names)
