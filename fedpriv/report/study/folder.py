"""A study's release: its page, tables, models and registry entry, written whole or not at all."""

from pathlib import Path

from fedpriv.core import files
from fedpriv.core.errors import FedprivError, require_new
from fedpriv.core.progress import notify
from fedpriv.models.export import onnx_bytes
from fedpriv.report import wording
from fedpriv.report.release import statements
from fedpriv.report.release.folder import GUARANTEE, PAGE, entry, written_whole
from fedpriv.report.study import downloads
from fedpriv.report.study.cells import Cells
from fedpriv.report.study.claims import claims_of, spending_table
from fedpriv.report.study.kinds import parts_of
from fedpriv.report.study.page import WORKBOOK, model_file, study_page
from fedpriv.report.toolkit import page, style
from fedpriv.runs.release import about as about_file
from fedpriv.runs.release.about import About
from fedpriv.runs.results import Privacy
from fedpriv.study import sign_off
from fedpriv.study.folder import StudyFolder
from fedpriv.study.measures.stored import require_unrefuted
from fedpriv.study.release import StudyFacts, study_facts


def release_study(study: StudyFolder, out: Path, about: Path | None) -> tuple[Privacy, About]:
    """Write the new folder `out`. Return its guarantee, and what the publisher has said of it.

    `about` is a file with the purpose, the controller and the sign-off. By default it is the
    study's about.yaml, which a first release writes as a form to fill in.
    """
    require_new(out)
    require_unrefuted(study)
    said, facts = about_file.find(about, study.path), study_facts(study)
    _tell_of_checks_left_out(facts)
    sign_offs = sign_off.after_building(study, facts, said)
    if not sign_offs.holds(said):
        notify(
            f"The sign-off ({said.sign_off}) is for an earlier release, and the study has been "
            "asked more since. Once this release is signed, enter the new date. On the same day, "
            "add the time, as in 2030-01-31 14:30."
        )
        said = said.replace(signed_off_by=None, signed_off_on=None)
    with written_whole(out) as folder, style.styled():
        _fill(folder, facts, said)
        sign_offs.save(study)
    if said.lacking and not about:
        about_file.write_template(study.path / about_file.FILE)
    return facts.privacy, said


def _tell_of_checks_left_out(facts: StudyFacts) -> None:
    outcomes = {each.outcome for each in facts.questions}
    if "published" not in outcomes:
        raise FedprivError(
            "The study has nothing to release: its only answers are checks that are not published.",
            "Ask it something, as with `fedpriv table`.",
        )
    if "to be mended" in outcomes:
        notify(
            "A check found a fault in a region's data, and is left out: the region may have mended "
            "its file since. To find out, run `fedpriv check` with --again."
        )


def _fill(folder: Path, facts: StudyFacts, about: About) -> None:
    tables = [Cells(table, facts.schema, number) for number, table in enumerate(facts.tables, 1)]
    others = parts_of(facts)
    claims, names = claims_of(facts, others), [cells.name for cells in tables]
    bulletin = study_page(facts, tables, others, claims, about)
    for cells in tables:
        downloads.write_csv(folder / "tables" / f"{cells.name}.csv", cells)
    for section in bulletin.findings:
        for table in (
            each for each in (*section.tables, *section.folded) if each.name not in names
        ):
            table.write_csv(folder)
            names.append(table.name)
    contents = {
        PAGE: page.standalone(bulletin, {name: f"tables/{name}.csv" for name in names}),
        GUARANTEE: entry(facts, claims, about).encode(),
    }
    for part in others:
        contents |= part.files
    for number, model in enumerate(facts.models, 1):
        contents[model_file(number)] = onnx_bytes(**model.model)
    if tables:
        card = bulletin.verdict.cards[0]
        said = [
            (wording.GUARANTEE, f"{card.figure}, for all results together. {card.text}"),
            ("Holds against", statements.against(facts)),
            ("The release", f"{bulletin.subtitle} See {PAGE}."),
        ]
        contents[WORKBOOK] = downloads.workbook(bulletin.title, said, tables, spending_table(facts))
    for name, content in contents.items():
        files.write_atomically(folder / name, content)
