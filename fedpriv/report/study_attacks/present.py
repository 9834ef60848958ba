"""Write the internal report of the attacks on a study, and print its verdict."""

from pathlib import Path

from fedpriv.attacks.study.result import StudyAttacks
from fedpriv.core.console import isolated
from fedpriv.report.study_attacks import figures, tables
from fedpriv.report.study_attacks.verdict import knowledge, verdict_of
from fedpriv.report.terminal import print_notes, print_table
from fedpriv.report.toolkit import style
from fedpriv.report.toolkit.page import Page, Section, write_page
from fedpriv.study.folder import StudyFolder
from fedpriv.study.measures import stored

_KNEW = "What the attackers knew"


def write_attacks_page(study: StudyFolder, found: StudyAttacks) -> Path:
    path, controls = stored.folder(study) / "report.html", tables.controls(found)
    for older in path.parent.glob("tables/*.csv"):  # one may be of an attack that is now outdated
        older.unlink()
    with style.styled():
        sections = [
            Section("The evidence", charts=figures.charts(found)),
            Section("The numbers", "Ranges are 95% intervals.", tables=tables.main_tables(found)),
            Section(_KNEW, notes=list(knowledge(found))),
            Section("For checking", tables=[controls] if controls.rows else []),
        ]
        name = isolated((study.kit.folder if study.kit else study.path.resolve()).name)
        subtitle = "What attacks find in the study's answers, beside what is proven."
        page = Page(
            f"Privacy report: the study {name}", subtitle, verdict_of(study, found), sections
        )
        write_page(path, page, ())
    return path


def print_attacks(study: StudyFolder, found: StudyAttacks, details: bool) -> None:
    if details:
        for table in (*tables.main_tables(found), tables.controls(found)):
            if table.rows:
                print_table(table)
        print_notes(_KNEW, knowledge(found))
    verdict = verdict_of(study, found)
    # The remarks give the rebuilding's figures, and say what was not tested.
    cards = [card for card in verdict.cards[1:] if card.figure != "Not tested"]
    lines = [f"{card.title}: {card.figure}. {card.text}" for card in cards]
    print_notes("Verdict", [verdict.headline, *verdict.remarks, *lines])
