"""Which release of a study a sign-off is for.

Whoever signs has read a release. So a new sign-off is for the one that was built last, or for the
first if there is none yet. It does not pass to a release with other results or a larger ε.
"""

from fedpriv.core import files
from fedpriv.core.settings.base import Frozen
from fedpriv.runs.release.about import About
from fedpriv.study.folder import StudyFolder
from fedpriv.study.release import StudyFacts

FILE, FORMAT = "sign-offs.json", 1


class SignOffs(Frozen):
    """A release is known by its edition: a digest of what was asked, and what became of that."""

    format: int = FORMAT
    last_built: str
    editions: dict[str, str]  # by sign-off: the one that it is for

    def holds(self, about: About) -> bool:
        """Whether the sign-off in `about`, if it has one, is for the release built last."""
        return not about.sign_off or self.editions[about.sign_off] == self.last_built

    def save(self, study: StudyFolder) -> None:
        files.write_json(study.path / FILE, self.to_dict())


def after_building(study: StudyFolder, facts: StudyFacts, about: About) -> SignOffs:
    """Return the study's sign-offs as they stand once this release is built."""
    edition = files.digest([(each.outcome, f"{each.epsilon:.6g}") for each in facts.questions])
    before = SignOffs(last_built=edition, editions={})
    if (study.path / FILE).exists():
        before = SignOffs.from_dict(files.read_versioned(study.path / FILE, FORMAT))
    new = {about.sign_off: before.last_built} if about.sign_off else {}
    return SignOffs(last_built=edition, editions=new | before.editions)
