"""Where a study keeps what its attacks found. No ε covers that, and no release copies it."""

from pathlib import Path

from fedpriv.attacks.study.result import FORMAT, StudyAttacks
from fedpriv.core import files
from fedpriv.core.errors import FedprivError
from fedpriv.study.folder import StudyFolder

_FOLDER, _FILE = "attacks", "results.json"


def folder(study: StudyFolder) -> Path:
    return study.path / _FOLDER


def read(study: StudyFolder) -> StudyAttacks | None:
    """Return the last results, if the study has been attacked."""
    if not (path := folder(study) / _FILE).exists():
        return None
    if not files.is_intact(content := files.read_versioned(path, FORMAT)):
        raise FedprivError(f"{path} is damaged.", "Delete it, and attack the study again.")
    del content["sha256"]
    return StudyAttacks.from_dict(content)


def write(study: StudyFolder, found: StudyAttacks) -> None:
    files.make_folder(folder(study), 0o700)
    content = files.with_checksum({"format": FORMAT, **found.to_dict()})
    files.write_json(folder(study) / _FILE, content, private=True)


def require_unrefuted(study: StudyFolder) -> None:
    if (found := read(study)) and found.refuted:
        raise FedprivError(
            f"A measurement contradicted the guarantee of {study.path}: see "
            f"{folder(study) / 'report.html'}.",
            "Release nothing from it. Reinstall fedpriv, attack the study again, and report the "
            "fault if it stays.",
        )
