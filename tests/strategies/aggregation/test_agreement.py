"""Every aggregation trains the same model, and shows each observer only its own part."""

import shutil

import numpy as np
import pytest
from flwr.app import Array
from strategies.aggregation.network import Network, aggregation_error, new_run
from support import Fixed, releases, small_run

from fedpriv.app import client
from fedpriv.app.local_grid import LocalGrid
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.store.observers import global_models, observe
from fedpriv.strategies import strategy
from fedpriv.strategies.loop import RoundLoop

# For weights below 2: half a float32 step, and under CKKS half its resolution as well.
TOLERANCE = {"plain": 6.1e-8, "secure": 6.1e-8, "ckks": 2e-7}
hidden = pytest.mark.parametrize("aggregation", ["secure", "ckks"])


def test_eight_rounds_without_noise_agree_with_plain():
    words = ("mechanism=none", "train.rounds=8", "dataset.rows=14000", "model.hidden=[64]")
    summaries = {}
    for name, tolerance in TOLERANCE.items():
        run, summaries[name] = small_run(name, f"aggregation={name}", *words)
        assert aggregation_error(run) < tolerance
        assert (run.path / "model.safetensors").exists()
        assert all(saved.seconds > 0 and saved.bytes_to_regions for saved in run.rounds()[1:])
    plain, secure, ckks = (summary["utility"] for summary in summaries.values())
    assert plain["accuracy"] > plain["majority_accuracy"]
    assert secure["accuracy"] == pytest.approx(plain["accuracy"], abs=0.002)
    assert ckks["accuracy"] == pytest.approx(plain["accuracy"], abs=0.002)
    plain, secure, ckks = (each["training"]["bytes_from_regions"] for each in summaries.values())
    assert 4 * run.recipe.architecture.size * 7 * 8 < plain < secure / 2 < ckks / 4


@hidden
@pytest.mark.parametrize(
    "words",
    [
        ("federation.weighting=size", "mechanism=sparse"),
        ("federation.weighting=size", "federation.fraction=0.6"),
        ("mechanism=dp_sgd", "mechanism.clip_norm=1.0", "mechanism.share=0.5"),
        ("mechanism=gaussian", "mechanism.clip_norm=0.1", "randomness=secure"),
    ],
    ids=" ".join,
)
def test_it_combines_with_every_mechanism_weighting_and_fraction(aggregation, words):
    run = Network().train(new_run(aggregation, "train.rounds=3", *words))
    assert aggregation_error(run) < TOLERANCE[aggregation]
    assert releases(run).total() == sum(map(len, run.recipe.schedule))


@hidden
def test_nodes_may_serve_several_regions_and_change_between_rounds(aggregation):
    run, grid = new_run(aggregation, "train.rounds=3"), LocalGrid(client.app, 2)

    def shifting():
        nodes, done = grid.get_node_ids(), run.finished_rounds()
        return {name: nodes[(at + done) % 2] for at, name in enumerate(run.recipe.names)}

    strategy.PrivateFedAvg._on(RoundLoop(run.manifest, Fixed(shifting), run)).start(grid)
    assert [len(saved.weights) for saved in run.rounds()] == [0, 7, 7, 7]
    assert aggregation_error(run) < TOLERANCE[aggregation]


@hidden
def test_a_stopped_run_resumes_to_the_same_model(aggregation):
    def crash(call):
        if call.round == 3:
            raise ConnectionError

    run = new_run(aggregation, "train.rounds=3")
    with pytest.raises(RunStopped, match="Round 3 has 0 of"):
        Network(after=crash).train(run)
    Network().train(run)
    unbroken = Network().train(new_run(aggregation, "train.rounds=3", out="unbroken"))
    # Encryption is random, so a value may round to the neighbouring step.
    atol = 0 if aggregation == "secure" else 1e-4
    np.testing.assert_allclose(global_models(run), global_models(unbroken), atol=atol, rtol=0)


@hidden
def test_a_region_sees_its_own_update_and_the_server_sees_none(aggregation):
    run, plain = (Network().train(new_run(name, out=name)) for name in (aggregation, "plain"))
    (seen,) = observe(run, "region", "Pacific").rounds
    assert list(seen.updates) == ["Pacific"] and not seen.masked
    np.testing.assert_array_equal(seen.updates["Pacific"], plain.round(1).updates["Pacific"])
    assert not any(seen.updates for seen in observe(run, "server").rounds)
    shutil.rmtree(run.path / "private")
    stored = b"".join(path.read_bytes() for path in run.path.rglob("*.*"))
    for update in plain.round(1).updates.values():
        assert update[-8:].tobytes() not in stored


@hidden
def test_another_runs_update_cannot_pass_for_a_regions_own(aggregation):
    run, other = (Network().train(new_run(aggregation, out=out)) for out in "ab")
    shutil.copytree(other.path / "private/region-0", "a/private/region-0", dirs_exist_ok=True)
    with pytest.raises(FedprivError, match="damaged"):
        observe(run, "region")


@hidden
@pytest.mark.parametrize("rate", ["1e9", "1e38"], ids=["too large", "not finite"])
def test_values_that_would_wrap_the_sum_are_refused(aggregation, rate):
    run = new_run(aggregation, f"train.learning_rate={rate}")
    with pytest.raises(RunStopped, match=r"not finite or lie beyond ±262,144.*learning_rate"):
        Network().train(run)
    assert run.finished_rounds() == 0


def test_a_sparse_region_sends_its_largest_tenth_and_claims_no_epsilon():
    words = ("train.rounds=1", "train.learning_rate=0.1", "model.hidden=[64]")
    run, summary = small_run("sparse", "mechanism=sparse", "mechanism.share=0.1", *words)
    whole, dense_summary = small_run("whole", "mechanism=none", *words)
    for name, sent in run.round(1).updates.items():
        update, kept = whole.round(1).updates[name], sent != 0
        assert kept.sum() == np.ceil(0.1 * len(update))
        np.testing.assert_array_equal(sent[kept], update[kept])
        assert np.abs(update[kept]).min() >= np.abs(update[~kept]).max()
    assert summary["privacy"]["epsilon"] is None
    sparse, dense = (each["training"]["bytes_from_regions"] for each in (summary, dense_summary))
    assert sparse < 0.15 * dense


@pytest.mark.parametrize("part", ["kept", "values"])
def test_a_sparse_reply_whose_parts_do_not_match_is_left_out(part):
    def shorten(call):
        if call.region == "Pacific":
            update = call.reply.content["update"]
            update[part] = Array(update[part].numpy()[:-1])

    run = Network(after=shorten).train(new_run("plain", "mechanism=sparse", "federation.quorum=6"))
    assert run.round(1).failures == {"Pacific": "sent update values of the wrong shape or type"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("secure", "federation.fraction=0.3"), "asks only 2 of 7.*min_regions=2"),
        (("ckks", "federation.fraction=0.1"), "asks only 1 of 7"),
        (("secure", "aggregation.min_regions=8"), "at least 8 regions"),
        (("secure", "federation.quorum=3"), "more than half of the 7.*to 4 or more"),
        (("secure", "federation.quorum=5", "aggregation.min_regions=6"), "to 6 or more"),
        (("ckks", "federation.quorum=2"), "to 3 or more"),
        (("secure", "aggregation.min_regions=1"), "min_regions cannot be 1"),
        (("plain", "aggregation.min_regions=3"), "would do nothing"),
    ],
)
def test_contradictory_settings_are_refused_before_a_folder_is_made(words, message, tmp_path):
    with pytest.raises(FedprivError, match=message):
        new_run(*words)
    assert not (tmp_path / "run").exists()
