"""One exact draw for a hidden sum, split among the regions of one machine."""

from functools import partial

import numpy as np
import pytest
from support import small_settings

from fedpriv.app import curator
from fedpriv.app.curator import SharedDraw
from fedpriv.privacy.randomness import DealtStream, discrete_gaussian
from fedpriv.runs.create import create_run
from fedpriv.runs.lifecycle import complete
from fedpriv.store.run import SavedRun

SCALE = 2.0**26


@pytest.fixture
def drawn(monkeypatch):
    """Each exact draw, with its scale."""
    found = []

    def noting(stream, count, scale):
        draws = discrete_gaussian(stream, count, scale)
        found.append((draws.copy(), scale))
        return draws

    monkeypatch.setattr(curator, "discrete_gaussian", noting)
    return found


@pytest.mark.parametrize("regions", [2, 7])
def test_the_shares_add_up_to_the_exact_draw_and_look_independent(regions, drawn, tmp_path):
    # A new object for each region, as in processes of their own.
    shares = [SharedDraw(tmp_path, "q", regions).share(at, 40_000, SCALE) for at in range(regions)]
    ((total, scale),) = drawn
    assert (sum(shares) == total).all() and scale == pytest.approx(SCALE * regions**0.5)
    assert np.cov(shares) / SCALE**2 == pytest.approx(np.eye(regions), abs=0.03)


def test_no_other_sum_gets_the_same_noise(drawn, tmp_path):
    asked = [("q", 3, 50, SCALE), ("r", 3, 50, SCALE), ("r", 4, 50, SCALE), ("r", 4, 50, 2 * SCALE)]
    shares = [SharedDraw(tmp_path, *each[:2]).share(0, *each[2:]) for each in asked]
    assert len(drawn) == len(asked) and len(np.unique(shares)) == 50 * len(asked)
    stream = DealtStream(partial(SharedDraw(tmp_path, "q", 3).share, 0))
    discrete_gaussian(stream, 5, SCALE)
    with pytest.raises(RuntimeError, match="same noise"):
        discrete_gaussian(stream, 5, SCALE)


SECURE = ("mechanism=distributed", "train.rounds=3", "randomness=secure", "attacks=[]")


@pytest.mark.parametrize("held_out", [0.3, 0])
def test_a_secure_run_draws_once_a_round_and_keeps_none_of_it(held_out, drawn):
    run = create_run(small_settings("run", *SECURE, f"dataset.test_share={held_out}"))
    complete(run)
    rounds = run.log().requests
    assert [len(draws) for draws, _ in drawn] == [
        query.size for asked in rounds if (query := asked.queries["Pacific"]).is_share
    ]
    assert len(drawn) == (5 if held_out else 3)
    assert not list(run.path.rglob(curator.FILE))


def test_a_round_that_is_stopped_and_moved_is_finished_with_the_same_draw(drawn, monkeypatch):
    run, share = (
        create_run(small_settings("run", *SECURE, "dataset.test_share=0")),
        SharedDraw.share,
    )

    def stopping(self, place, count, scale):
        if place == 3:
            raise KeyboardInterrupt
        return share(self, place, count, scale)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SharedDraw, "share", stopping)
        complete(run)
    assert [path.parent.name for path in run.path.rglob(curator.FILE)] == ["private"]
    complete(SavedRun.open(run.path.rename("moved")))
    assert len(drawn) == 3
