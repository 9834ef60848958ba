"""What a study's answers add to its release, if they are neither tables nor models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedpriv.report.toolkit.page import Section


@dataclass(frozen=True)
class Part:
    """One answer's share of the release."""

    # The first one's title is the finding, and it has an anchor and a label such as "Regression 1:
    # …". Every table in them is also written as tables/NAME.csv, so its name must be unique.
    sections: Sequence[Section]
    mechanism: str  # a sentence on how such answers are protected
    columns: Sequence[str] = ()  # what it is about, for the study's title
    files: Mapping[str, bytes] = field(default_factory=dict)  # by their path in the release
