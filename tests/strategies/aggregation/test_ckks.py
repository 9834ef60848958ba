"""The server of an encrypted run holds no key and no model."""

import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import tenseal
from strategies.aggregation.network import Network, aggregation_error, new_run

from fedpriv.app.simulated import SimulatedRegion
from fedpriv.core import ckks, files
from fedpriv.core.errors import FedprivError, RunStopped
from fedpriv.store import region_files
from fedpriv.store.observers import global_models, observe
from fedpriv.strategies.aggregation.ckks import SumTerms, encrypted_records, read_encrypted


def new_key(name="key"):
    ckks.create_key(Path(name))
    return ckks.load_key(Path(name))


def test_the_server_gets_no_key_and_no_clear_model_after_the_first():
    network = Network()
    run = network.train(new_run("ckks", "train.rounds=2"))
    view, models = observe(run, "server"), global_models(run)
    assert (view.rounds, view.final_model) == ((), None)
    np.testing.assert_array_equal(observe(run, "model").final_model, models[2])
    assert {tuple(call.reply.content) for call in network.calls} == {("ciphertexts", "layout")}
    assert ["model" in call.message.content for call in network.calls] == [True] * 7 + [False] * 7
    context = ckks._keyless_context()
    assert not context.has_secret_key() and not context.has_public_key()

    secret = files.read_tensors(region_files.key_file(run))[0]["context"].tobytes()
    shutil.rmtree(run.path / "private")
    stored = b"".join(path.read_bytes() for path in run.path.rglob("*.*"))
    assert [model[:8].tobytes() in stored for model in models] == [True, False, False]
    assert not any(secret[at : at + 32] in stored for at in range(1000, len(secret) - 32, 10_000))
    assert global_models(run) == []
    assert observe(run, "model").final_model is None and observe(run, "region").rounds == ()


def test_neither_error_nor_size_grows_with_the_rounds():
    run = Network().train(new_run("ckks", "train.rounds=20", "federation.fraction=0.45"))
    assert aggregation_error(run) < 2e-7
    assert run.round(20).bytes_to_regions == pytest.approx(run.round(2).bytes_to_regions, rel=0.01)


def test_one_key_holder_and_the_server_together_read_a_regions_update():
    network = Network()
    run = network.train(new_run("ckks"))
    sent = next(call.reply.content for call in network.calls if call.region == "Pacific")
    key, size = ckks.load_key(region_files.key_file(run)), run.recipe.architecture.size
    (seen,) = observe(run, "region", "Pacific").rounds
    update = key.decrypt(read_encrypted(sent), size) - seen.before
    np.testing.assert_allclose(update, seen.updates["Pacific"], atol=1e-6)


def test_a_quorum_goes_on_with_the_mean_of_those_that_replied():
    run = new_run("ckks", "train.rounds=2", "federation.quorum=5", "federation.weighting=size")
    Network(absent=["Mountain", "Pacific"]).train(run)
    assert len(run.round(2).weights) == 5 and aggregation_error(run) < 2e-7


@pytest.mark.parametrize("value", [ckks.LIMIT, -ckks.LIMIT])
def test_a_sum_at_the_limit_does_not_wrap(value):
    key, size = new_key(), 2048 + 5
    total = ckks.add([key.encrypt(np.full(size, value / 7)) for _ in range(7)], size)
    assert (key.decrypt(ckks.EncryptedModel(total, 1.0, key.id), size) == value).all()
    with pytest.raises(ValueError, match="wrap"):
        key.encrypt(np.array([2 * value]))


def other_scale(key, size):
    return tenseal.ckks_vector(key.context, [0.0] * size, scale=2.0**30).serialize()


@pytest.mark.parametrize(
    "change",
    [
        lambda honest, key, size: (b"garbage",),
        lambda honest, key, size: (honest[0][:-100],),
        lambda honest, key, size: honest * 2,
        lambda honest, key, size: key.encrypt(np.zeros(1)),
        lambda honest, key, size: (other_scale(key, size),),
    ],
    ids=["garbage", "cut short", "too many", "one value", "other scale"],
)
def test_a_reply_that_is_no_encrypted_model_is_left_out(change):
    run = new_run("ckks", "federation.quorum=6")

    def after(call):
        if call.region == "Pacific":
            key, model = new_key(), read_encrypted(call.reply.content)
            changed = change(model.ciphertexts, key, run.recipe.architecture.size)
            call.reply.content = encrypted_records(ckks.EncryptedModel(changed, 1.0, model.key_id))

    Network(after=after).train(run)
    assert run.round(1).failures == {"Pacific": "sent ciphertexts that are not those of a model"}
    assert aggregation_error(run) < 2e-7


def test_regions_with_different_keys_stop_the_run(monkeypatch):
    usual, other = new_key("usual"), new_key("other")
    monkeypatch.setattr(
        SimulatedRegion,
        "ckks_key",
        lambda self: Path("other" if self.name == "Pacific" else "usual"),
    )
    with pytest.raises(RunStopped, match=f"Northeast has {usual.id}, Pacific has {other.id}"):
        Network().train(new_run("ckks"))


def test_a_lost_or_replaced_key_is_named():
    run = Network().train(new_run("ckks", "train.rounds=2"))
    key = region_files.key_file(run)
    key.rename("original")
    ckks.create_key(key)
    with pytest.raises(FedprivError, match=ckks.load_key(Path("original")).id):
        global_models(run)
    (run.path / "rounds/0002.safetensors").unlink()
    with pytest.raises(RunStopped, match="not the one that this run began with"):
        Network().train(run)
    key.unlink()
    with pytest.raises(RunStopped, match=r"ckks\.key is missing"):
        Network().train(run)
    Path("original").rename(key)
    assert aggregation_error(Network().train(run)) < 2e-7


def test_a_region_refuses_too_small_a_sum():
    def before(call):
        call.message.content["terms"] = SumTerms(weight=0.5, quorum=2).record()

    with pytest.raises(RunStopped, match="no sum of fewer than 3"):
        Network(before).train(new_run("ckks"))


def test_a_key_is_private_and_never_overwritten(tmp_path):
    assert new_key().id == new_key().id != new_key("other").id
    assert stat.S_IMODE(Path("key").stat().st_mode) == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["key", "other"]
