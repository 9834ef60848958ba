"""The names under which a report shows regions and columns: each one distinct, and none ours."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from fedpriv.core.console import INVISIBLE, isolated

EVERYONE, ALL_COLUMNS = "All regions", "All columns"

_OURS = (EVERYONE, ALL_COLUMNS, "hidden", "refuted", "not tested", "no guarantee")
# Cyrillic and Greek letters, and Latin signs, that common fonts draw like a Latin letter.
_LOOKALIKES = str.maketrans(
    "АВЕКМНОРСТХУЅЈІаеорсхуѕјіԁһӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧοναI1|0",
    "ABEKMHOPCTXYSJlaeopcxysjidhlABEZHlKMNOPTYXovalllO",
)


def shown_names(names: Iterable[str], noun: str) -> dict[str, str]:
    """Return each name's text: quoted and numbered if it could pass for another, or for ours."""
    looks = {name: _look(name) for name in names}
    counts = Counter(looks.values())
    return {
        name: f"“{isolated(name)}” ({noun} {number})"
        if counts[look] > 1 or not look or "“" in look or _passes_for_ours(name)
        else isolated(name)
        for number, (name, look) in enumerate(looks.items(), 1)
    }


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
