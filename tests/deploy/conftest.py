import pytest


@pytest.fixture(autouse=True)
def _on_a_machine_of_its_own(tmp_path_factory, monkeypatch):
    """Several tests unpack one stored kit, which on one machine would be a restored backup."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
