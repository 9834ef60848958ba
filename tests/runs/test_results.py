"""The result types read and write what the first release stored."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from fedpriv.core.files import digest
from fedpriv.core.result import Result
from fedpriv.core.stored.manifest import Manifest
from fedpriv.runs.results import Summary


def stored(pattern):
    found = {}
    for path in sorted((Path(__file__).parent / "stored").glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            for member in archive:
                if Path(member.name).match(pattern):
                    found[member.name] = json.load(archive.extractfile(member))
    return found


SUMMARIES = stored("summary.json")


def text(content):
    """Unlike ==, this tells 1 from 1.0 and from true, as the checksum does."""
    return json.dumps(content, sort_keys=True)


def untyped_keys(value):
    if isinstance(value, Result):
        return [*value.model_extra, *untyped_keys(vars(value))]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return [key for part in parts for key in untyped_keys(part)]


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_stored_summary_is_typed_throughout_and_written_back_unchanged(name):
    summary = Summary.from_dict(SUMMARIES[name])
    assert untyped_keys(summary) == []
    assert text(summary.to_dict()) == text(summary.replace().to_dict()) == text(SUMMARIES[name])


def test_a_stored_schema_keeps_its_form_and_digest():
    for content in stored("run.json").values():
        assert Manifest.from_dict(content).schema_digest == digest(content["table_schema"])


def test_the_types_import_no_heavy_library():
    code = "import sys, fedpriv.runs.results; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "fedpriv.runs.results" in loaded.split()
    assert not {"torch", "dp_accounting", "scipy", "pandas"} & set(loaded.split())
