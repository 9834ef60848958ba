import gc
from collections import Counter

import pytest
import torch
from hypothesis import settings

import fedpriv.app  # noqa: F401 - switches Flower's telemetry off before any test imports Flower

pytest_plugins = ["replayed_noise"]

torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if quick := item.get_closest_marker("quick_cases"):
            if seen[item.function] not in quick.args:
                item.add_marker(pytest.mark.drill)
            seen[item.function] += 1


def pytest_collection_finish():
    """Or every full garbage collection would walk all that torch and the tests have imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _without_waiting_for_the_disk():
    """Only a power cut would tell. test_integrity.py checks what is synced, and when."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)
        yield


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built but saved empty, for a test that does not look at them."""
    monkeypatch.setattr("fedpriv.report.toolkit.style.Chart.render", lambda chart, kind: b"")


@pytest.fixture(autouse=True, scope="session")
def _with_a_scratch_state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
