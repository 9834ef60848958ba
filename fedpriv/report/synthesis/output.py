"""Asking for synthetic rows, and writing them with their pages."""

import tempfile
from dataclasses import replace
from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import on_os_error, require_new
from fedpriv.core.progress import notify
from fedpriv.datasets.formats.writers import writer_for
from fedpriv.jobs.synthesis.question import SynthesisQuestion, is_plain
from fedpriv.report.synthesis.comparison import comparison_page
from fedpriv.report.toolkit import page
from fedpriv.study.folder import StudyFolder
from fedpriv.study.release import study_facts
from fedpriv.study.synthesis import comparison
from fedpriv.study.synthesis.asking import ask_generator, last_question
from fedpriv.study.synthesis.frame import Draw, SyntheticRows, drawn, public_codes

COMPARISON = "private/synthetic-beside-real.html"  # in the study's folder


def synthesize(
    study: StudyFolder,
    question: SynthesisQuestion,
    epsilon: float | None,
    draw: Draw,
    out: Path | None,
    compare: bool,
) -> SyntheticRows:
    """Return the rows. What can be refused is refused before any budget is spent.

    Args:
        study: Whose budget pays.
        question: What to ask.
        epsilon: What it may cost. None draws from a stored generator, by default the latest.
        draw: Which rows to draw.
        out: A new file for them. Their page is written beside it.
        compare: Whether to write the internal page too.
    """
    if epsilon is None and is_plain(question, study.schema, study.declared.region_column):
        question = last_question(study) or question
    if out:
        writer = writer_for(out)
        most = min(writer.most_values // len(question.columns), writer.most_rows)
        draw = replace(draw, most_values=most * len(question.columns))
    draw.require_possible(len(question.columns))
    if out:
        _require_writable(out)
    if compare:
        comparison.require_the_rows(study)
    rows = drawn(question, ask_generator(study, question, epsilon), study.schema, draw)
    if out:
        from fedpriv.report.synthesis.page import quality_page  # its imports take seconds

        html = quality_page(study_facts(study), rows, out.name)
        files.write_atomically(out, writer.write(rows.sheet(public_codes(study))))
        files.write_atomically(page_beside(out), html)
    if compare:
        html = page.standalone(comparison_page(comparison.compare(study, rows)))
        files.write_atomically(study.path / COMPARISON, html, private=True)
        notify(f"For you alone, {study.path / COMPARISON} compares the rows with the real ones.")
    return rows


def page_beside(out: Path) -> Path:
    return out.with_name(f"{out.name}.html")


def _require_writable(out: Path) -> None:
    require_new(out)
    require_new(page_beside(out))
    with on_os_error(f"Cannot write {out}", "Choose a folder that you may write in."):
        files.make_folder(out.parent)
        tempfile.TemporaryFile(dir=out.parent).close()
