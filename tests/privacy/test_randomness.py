import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedpriv.privacy import randomness
from fedpriv.privacy.batches import poisson_batches, shuffled_batches
from fedpriv.privacy.randomness import SecureStream, SeededStream


@pytest.fixture(params=["seeded", "secure"])
def stream(request, monkeypatch):
    monkeypatch.setattr(randomness.secrets, "token_bytes", lambda size: bytes(range(size)))
    return SeededStream(1) if request.param == "seeded" else SecureStream()


def test_noise_is_standard_normal_into_the_tails(stream):
    noise = stream.normal(400_001)
    assert noise.dtype == np.float32 and len(noise) == 400_001
    assert stats.kstest(noise, "norm").pvalue > 0.001
    assert stats.binomtest(int((abs(noise) > 3.5).sum()), len(noise), 4.653e-4).pvalue > 0.001
    first, second = noise[:200_000], noise[200_001:]
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.01
    assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 0.01


def test_poisson_batches_take_each_row_independently(stream):
    rows, rate, steps = 200, 0.05, 5000
    joined = np.zeros((steps, rows), int)
    for step, batch in enumerate(poisson_batches(rows, rate, steps, stream).split()):
        np.add.at(joined[step], batch, 1)
    assert joined.max() == 1
    assert joined.mean() == pytest.approx(rate, rel=0.015)
    assert joined.sum(axis=1).var() == pytest.approx(rows * rate * (1 - rate), rel=0.07)
    assert joined.sum(axis=0).var() == pytest.approx(steps * rate * (1 - rate), rel=0.3)
    assert joined[1:][joined[:-1] == 1].mean() == pytest.approx(rate, rel=0.07)


def test_poisson_batches_may_be_empty_or_whole(stream):
    sizes = poisson_batches(3, 0.1, 2000, stream).sizes
    assert len(sizes) == 2000 and np.mean(sizes == 0) == pytest.approx(0.9**3, abs=0.03)
    assert [list(batch) for batch in poisson_batches(3, 1.0, 2, stream).split()] == [[0, 1, 2]] * 2
    assert list(poisson_batches(0, 0.5, 2, stream).sizes) == [0, 0]


@given(st.integers(1, 50), st.integers(1, 50), st.integers(1, 3))
def test_each_pass_of_shuffled_batches_uses_each_row_once(rows, size, passes):
    batches = shuffled_batches(rows, size, passes * -(-rows // size), SeededStream(rows))
    assert batches.sizes.max() == min(size, rows)
    assert (np.sort(batches.rows.reshape(passes, rows)) == np.arange(rows)).all()


def test_labels_separate_seeded_streams():
    labels = [(1, "a", 2), (1, "a", 3), (1, "b", 2), (2, "a", 2), (1, "a2"), ("1", "a", 2)]
    assert len({SeededStream(*each).normal(4).tobytes() for each in labels}) == len(labels)
    assert (SeededStream(1, "a").normal(4) == SeededStream(1, "a").normal(4)).all()


@pytest.mark.os_noise
def test_secure_streams_never_repeat():
    stream = SecureStream()
    draws = [stream.normal(4), stream.normal(4), SecureStream().normal(4)]
    assert len({each.tobytes() for each in draws}) == 3


def secure_transforms():
    compiled = [randomness.kernels.to_fine_normal] if randomness.kernels.available else []
    return [randomness._box_muller_in_doubles, *compiled]


def transformed(transform, words):
    transform(words.view(np.int64), draws := np.empty(len(words), np.float32))
    return draws


@pytest.mark.parametrize("transform", secure_transforms())
def test_secure_noise_is_rounded_from_far_finer_draws_and_reaches_far_into_the_tails(transform):
    words = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64)
    draws = transformed(transform, words)
    # Many words lead to each pair of values, and yet single precision has not decided them.
    assert np.mean(transformed(transform, words ^ np.uint64(2**20)) == draws) > 0.999
    assert np.mean(transformed(transform, words ^ np.uint64(2**31)) == draws) < 0.995
    assert np.mean(draws == transformed(secure_transforms()[0], words)) > 0.999
    ends = transformed(transform, np.array([0, 2**64 - 1, 0, 0, 0, 0, 2**63, 2**62], np.uint64))
    farthest = np.sqrt(2 * 65 * np.log(2))
    assert ends == pytest.approx([farthest, 0, -farthest, 0, 0, 0, 0, farthest], abs=1e-5)
