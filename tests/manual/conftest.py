import runpy
from pathlib import Path

import pytest
from manual.pages import DOCS


@pytest.fixture(scope="session")
def staff(tmp_path_factory):
    """The table of the guides, as their script makes it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("staff"))
        runpy.run_path(str(DOCS / "examples/make_staff.py"))
        return Path("staff.csv").resolve()
