"""The settings page names every key, no other, and the defaults that the code has."""

import re

import yaml
from manual.pages import DOCS, PAGES

from fedpriv.core.settings.base import Frozen
from fedpriv.core.settings.run import Settings

PAGE = (DOCS / "settings.md").read_text(encoding="utf-8")


def defaults(section=Settings, prefix=""):
    """By whole key. A group's `name` is typed as the group itself."""
    found = {}
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, Frozen):
            found |= defaults(type(field.default), f"{key}.")
        else:
            found[key.removesuffix(".name")] = field.default
    return found


def listed(page):
    """The second cell of each key's row, in the tables of keys."""
    found = {}
    for table in re.findall(r"^\| Key \|.*\n\|-.*\n((?:\|.*\n)+)", page, re.M):
        for row in table.splitlines():
            keys, default = row.split("|")[1:3]
            found |= dict.fromkeys(re.findall("`(.*?)`", keys), default.strip())
    return found


def test_it_lists_every_key_and_no_other():
    assert set(listed(PAGE)) == set(defaults())


def test_a_key_that_only_begins_another_does_not_count():
    without = re.sub(r"\| `dataset\.rows` .*\n", "", PAGE)
    assert "dataset.rows_per_person" in without
    assert set(defaults()) - set(listed(without)) == {"dataset.rows"}


def test_its_defaults_are_the_real_ones():
    stated = {key: value for key, value in defaults().items() if value not in (None, ())}
    assert len(stated) > 30 and stated.pop("randomness") == "seeded"
    assert Settings.from_dict({"dataset": {"name": "table"}}).randomness == "secure"
    for key, value in stated.items():
        cell = re.sub(r"(?<=\d),(?=\d)|`", "", listed(PAGE)[key])
        read = float(cell) if isinstance(value, float) else yaml.safe_load(cell)
        assert read == (list(value) if isinstance(value, tuple) else value), key


def test_no_page_sets_a_key_that_does_not_exist():
    typed = {
        word.partition("=")[0]
        for page in PAGES
        for word in re.findall(r"(?<![\w./])[a-z]+\.[a-z_]+=", page.read_text(encoding="utf-8"))
    }
    assert len(typed) > 10 and typed <= set(defaults())


def test_no_page_mentions_a_key_that_does_not_exist():
    groups = "|".join({key.split(".")[0] for key in defaults() if "." in key})
    files = "onnx|safetensors|json|csv|py|md|svg|png"
    pattern = rf"(?<![\w./])((?:{groups})\.(?!(?:{files})\b)[a-z_]+)\b"
    # A field of summary.json, a file, and the Python examples' variable called model.
    attributes = ("fit", "explain", "epsilon_", "caveats_", "load_state_dict")
    known = {*defaults(), "leakage.observers", "report.html", *(f"model.{a}" for a in attributes)}
    for page in PAGES:
        assert set(re.findall(pattern, page.read_text(encoding="utf-8"))) <= known, page
