"""The names under which a report shows regions and columns: each one distinct, and none ours."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from fedpriv.core.console import INVISIBLE, isolated
from fedpriv.core.files import Json

EVERYONE, ALL_COLUMNS = "All regions", "All columns"

_OURS = (EVERYONE, ALL_COLUMNS, "hidden", "refuted", "not tested", "no guarantee")
# Cyrillic and Greek letters, and Latin signs, that common fonts draw like a Latin letter.
_LOOKALIKES = str.maketrans(
    "АВЕКМНОРСТХУЅЈІаеорсхуѕјіԁһӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧοναI1|0",
    "ABEKMHOPCTXYSJlaeopcxysjidhlABEZHlKMNOPTYXovalllO",
)


def shown_names(names: Iterable[str], noun: str) -> dict[str, str]:
    """Each name's text. One that could pass for another, or for ours, is quoted and numbered."""
    looks = {name: _look(name) for name in names}
    counts = Counter(looks.values())
    return {
        name: f"“{isolated(name)}” ({noun} {number})"
        if counts[look] > 1 or not look or "“" in look or _passes_for_ours(name)
        else isolated(name)
        for number, (name, look) in enumerate(looks.items(), 1)
    }


def renamed(summary: Json) -> Json:
    """A copy of a summary, with its regions and columns under their shown names."""
    regions = shown_names(summary["dataset"]["regions"], "region")
    copy = _renamed(summary, regions)
    copy["training"]["failures"] = {
        number: {regions.get(name, name): reason for name, reason in failed.items()}
        for number, failed in summary["training"]["failures"].items()
    }
    return copy


def _renamed(content: Json, regions: Mapping[str, str]) -> Json:
    columns = shown_names(content.get("columns") or (), "column")
    copy = dict(content)
    for key, value in content.items():
        if key in ("regions", "columns") and isinstance(value, dict):
            shown = regions if key == "regions" else columns
            copy[key] = {shown.get(name, name): each for name, each in value.items()}
        elif key == "column":
            copy[key] = columns.get(value, value)
        elif isinstance(value, dict) and key not in ("classes", "failures"):
            copy[key] = _renamed(value, regions)
    return copy


def _look(name: str) -> str:
    """The same for names that a reader cannot tell apart."""
    visible = unicodedata.normalize("NFKC", INVISIBLE.sub("", name))
    return " ".join(visible.translate(_LOOKALIKES).casefold().split())


def _passes_for_ours(name: str) -> bool:
    """Punctuation does not count, and a few letters may be from any script."""
    for look in (_look(name), _look(name.casefold())):
        letters = [each for each in look if each.isalnum()]
        for label in (ours.casefold().replace(" ", "") for ours in _OURS):
            others = [one for one, other in zip(letters, label, strict=False) if one != other]
            few = len(letters) == len(label) and 2 * len(others) < len(label)
            if few and not any(each.isascii() for each in others):
                return True
    return False
