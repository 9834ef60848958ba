"""Users' names neither reorder the text around them nor pass for another name."""

import csv
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from support import small_run

from fedpriv.core.console import isolated, printable, sentence
from fedpriv.report.present import present_run
from fedpriv.report.toolkit import style
from fedpriv.report.toolkit.names import shown_names
from fedpriv.runs.results import Summary

LRM = "\u200e"
HEBREW, ARABIC, PERSIAN = "מחוז 5", "القاهرة", "کرمان\u200cشاه"
EXPLICIT = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def test_no_format_character_survives_between_latin_letters():
    every = map(chr, range(sys.maxunicode + 1))
    formats = [each for each in every if unicodedata.category(each) in ("Cf", "Zl", "Zp")]
    kept = [each for each in formats if each in printable(f"a{each}b")]
    # These are drawn: signs that span numbers, and the joiners of hieroglyphs.
    assert {unicodedata.name(each).split()[0] for each in kept} == {
        *("ARABIC", "SYRIAC", "KAITHI", "EGYPTIAN")
    }
    assert "\N{ARABIC LETTER MARK}" not in kept
    for each in formats:
        if unicodedata.bidirectional(each) in EXPLICIT:
            assert each not in printable(f"{ARABIC}{each}{HEBREW}")


@pytest.mark.parametrize("name", [HEBREW, PERSIAN, f"{ARABIC}\u200f", "ශ්\u200dරී", "❤\ufe0f", "Île"])
def test_honest_spelling_is_kept(name):
    assert printable(name) == name == isolated(name).strip(LRM)
    assert printable(isolated(name)) == isolated(name)


def test_a_right_to_left_name_ends_before_the_next_number():
    assert isolated(HEBREW) == f"{LRM}{HEBREW}{LRM}" and isolated("North") == "North"
    assert sentence(f"In {ARABIC}: 5 rows.") == f"In {ARABIC}{LRM}: 5 rows."


@pytest.mark.parametrize(
    "name",
    [
        *("All regions", "ALL REGIONS ", "All\xa0regions.", "AII regions", "All re\u200bgions"),
        *("\u0410ll r\u0435gions", "All re\u0261ions", "All columns", "\u3164", "hidden"),
    ],
)
def test_a_name_cannot_pass_for_one_of_ours(name):
    shown = shown_names(["North", name], "region")
    assert shown["North"] == "North" and shown[name].endswith("” (region 2)")


def test_names_that_look_the_same_are_told_apart():
    names = ["North", "N\u043erth", "No\u200brth", "“North” (region 1)", "Île", "Ile", "<5", ">5"]
    shown = list(shown_names(names, "region").values())
    assert [each[-10:] for each in shown[:4]] == [f"(region {n})" for n in (1, 2, 3, 4)]
    assert shown[4:] == names[4:]
    assert len(set(style.labels([f"The office of {n} and its branches" for n in "AB"], 19))) == 2


def test_a_run_with_such_names(tmp_path, read_page, capsys):
    regions = ["All regions", "x\u202eyz", "a\nAll regions", HEBREW, PERSIAN]
    x = np.random.default_rng(0).normal(size=1500).round(2)
    table = {"where": np.resize(regions, 1500), "x\u2067": x, "y": np.where(x > 0, "y\u202e", "n")}
    pd.DataFrame(table).to_csv(path := tmp_path / "\u202evsc.csv", index=False)
    data = ("dataset=table", f"dataset.path='{path}'", "dataset.target=y", "dataset.region=where")
    words = (
        "dataset.rows=null",
        "train.rounds=1",
        "attacks=[loss,attribute]",
        "randomness=seeded",
        "mechanism.epsilon=8",
        "dataset.line_breaks=true",
    )
    run, summary = small_run(tmp_path / "run", *data, *words)
    present_run(run, Summary.from_dict(summary), details=True)
    printed, page = capsys.readouterr(), read_page(run.path)
    shared = [*run.path.glob("tables/*"), *run.path.glob("figures/*")]
    for text in (printed.out, printed.err, page.html, *(path.read_text() for path in shared)):
        assert not EXPLICIT & set(map(unicodedata.bidirectional, set(text)))
    with (run.path / "tables" / "regions.csv").open(newline="") as file:
        stored = [row["region"] for row in csv.DictReader(file)]
    assert stored == [row[0] for row in page.tables["regions"][1:]]
    assert stored.count("All regions") == 1 and {HEBREW, PERSIAN} < set(stored)
    # The totals of two tables: the regions' scores, and their own models.
    assert sum(line.startswith("All regions") for line in printed.out.splitlines()) == 2
    assert [row[0] for row in page.tables["own_models"]].count("All regions") == 1
    assert f"{LRM}{HEBREW}{LRM}" in printed.out
    assert f"{LRM}{PERSIAN}{LRM}" in (run.path / "figures" / "epsilon.svg").read_text()
    assert "All regions" in summary["privacy"]["regions"]
