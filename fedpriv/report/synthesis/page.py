"""The page that goes with a file of synthetic rows. ε covers it."""

from dataclasses import replace

from fedpriv.report.release import page as release
from fedpriv.report.study.page import trust_card
from fedpriv.report.synthesis.quality import sections
from fedpriv.report.toolkit import style
from fedpriv.report.toolkit.page import Page, standalone
from fedpriv.study.release import StudyFacts
from fedpriv.study.synthesis.frame import NOTE, TITLE, SyntheticRows

_COVERS = "The ε below covers the rows, this page, and all else that the study had asked by then."


def quality_page(facts: StudyFacts, rows: SyntheticRows, file: str) -> bytes:
    """Its ε is the study's so far, as the rows use the study's schema and its earlier tables."""
    verdict = release.verdict(facts, None, [release.guarantee_card(facts), trust_card(facts)])
    verdict = replace(verdict, remarks=[*verdict.remarks, _COVERS])
    footer, where = release.footer(facts, "study"), f"{len(rows.frame):,}, in {file}."
    with style.styled():
        findings = sections(rows, facts.schema, "synthetic", "Their quality", where)
        return standalone(Page(TITLE, NOTE, verdict, [], footer=footer, findings=findings))
