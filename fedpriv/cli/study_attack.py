"""`fedpriv attack`, when it is given a study."""

from collections.abc import Sequence
from pathlib import Path

from fedpriv.core.console import say
from fedpriv.core.errors import FedprivError

_SETTINGS = "It takes 'attacks=[membership,rebuilding,audit]' and hide_below=ROWS."


def is_study(path: Path) -> bool:
    from fedpriv.study.folder import FILE, kit_at

    return (path.expanduser() / FILE).exists() or kit_at(path) is not None


def attack(path: Path, words: Sequence[str], details: bool) -> None:
    from fedpriv.attacks.study.result import HIDE_BELOW
    from fedpriv.report.study_attacks.present import print_attacks, write_attacks_page
    from fedpriv.study.folder import StudyFolder
    from fedpriv.study.measures import stored
    from fedpriv.study.measures.dispatch import attack_study

    given = dict(word.partition("=")[::2] for word in words)
    names = given.pop("attacks", "").strip("[]").replace(",", " ").split()
    hide_below = given.pop("hide_below", str(HIDE_BELOW))
    if given:
        raise FedprivError(f"{next(iter(given))} is no setting of an attack on a study.", _SETTINGS)
    study = StudyFolder.open(path)
    found = attack_study(study, names, int(hide_below) if hide_below.isdecimal() else hide_below)
    page = write_attacks_page(study, found)
    print_attacks(study, found, details)
    say(f"\nReport: {page}")
    stored.require_unrefuted(study)
