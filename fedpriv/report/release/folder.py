"""A release's three files, written whole or not at all."""

import shutil
from pathlib import Path

from fedpriv.core import files
from fedpriv.models.export import onnx_bytes
from fedpriv.report.release.page import release_page
from fedpriv.report.release.registry import entry
from fedpriv.report.toolkit import page, style
from fedpriv.runs.release.about import About
from fedpriv.runs.release.facts import ReleaseFacts

MODEL, PAGE, GUARANTEE = "model.onnx", "index.html", "guarantee.yaml"


def write_release(out: Path, facts: ReleaseFacts, about: About) -> None:
    contents = {MODEL: onnx_bytes(**facts.model), GUARANTEE: entry(facts, about).encode()}
    with style.styled():
        contents[PAGE] = page.standalone(release_page(facts, about))
    files.make_folder(out.parent)
    out.mkdir()  # fails if it has appeared meanwhile
    try:
        for name, content in contents.items():
            files.write_atomically(out / name, content)
    except BaseException:
        shutil.rmtree(out)
        raise
