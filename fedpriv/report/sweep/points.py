"""A group of a sweep's jobs as a report shows it: its name, and its cells in a table."""

from collections.abc import Sequence

from fedpriv.core.console import isolated
from fedpriv.core.estimate import Estimate
from fedpriv.core.settings.overrides import key_of
from fedpriv.report.disclosure import hidden_in, withheld
from fedpriv.report.toolkit.table import HIDDEN, REFUTED_EPSILON, REFUTED_LIMIT
from fedpriv.runs.sweeps.groups import Group

_NOISE_KEYS = ("mechanism.noise_multiplier", "mechanism.epsilon")


class Point(Group):
    @property
    def name(self) -> str:
        return (_short(self.words) or "all jobs") + " (refuted)" * self.refuted

    @property
    def series(self) -> str:
        """Its name without the noise. Points of one series lie on one curve."""
        name = _short([word for word in self.words if key_of(word) not in _NOISE_KEYS])
        return f"{name} (refuted)".lstrip() if self.refuted else name

    @property
    def is_hidden(self) -> bool:
        return any(hidden_in(summary).total for summary in self.summaries)

    def epsilon_cell(self) -> object:
        return REFUTED_EPSILON if self.refuted else self.epsilon

    def limit_cell(self, limit: float) -> object:
        return REFUTED_LIMIT if self.refuted else limit if self.summaries else None

    def utility_cell(self, found: Estimate | float | None) -> object:
        return HIDDEN if self.is_hidden else found

    def attack_cell(self, found: Estimate | None, attack: str | None = None) -> object:
        """Return `found`, or why it is absent if that attack's figures, or any's, are hidden."""
        names = withheld(*self.summaries)
        return HIDDEN if found is None and (attack in names if attack else names) else found


def describe_intervals(points: Sequence[Point]) -> str:
    seeds = {len(point.summaries) for point in points}
    if max(seeds) < 2:
        return "Intervals are at 95%, over the records of one run."
    text = "Scores are means over seeds, with "
    if max(seeds) == 2:
        return f"{text}the range of the two."
    text += f"95% intervals{'; of two seeds, the range' if 2 in seeds else ''}."
    attacks = [{tuple(each.attacks) for each in point.summaries} for point in points]
    if any(len(each) > 1 for each in attacks):
        text += " An attack that ran on one seed alone has that run's interval."
    return text


def _short(words: Sequence[str]) -> str:
    """A choice speaks for itself, and a key needs no section unless two share a name."""
    leaves = [key_of(word).rpartition(".")[2] for word in words]
    parts = []
    for word, leaf in zip(words, leaves, strict=True):
        key, value = key_of(word), word.partition("=")[2]
        if word == "aggregation=plain" and len(words) > 1:
            continue
        if key in ("dataset", "mechanism", "aggregation"):
            parts.append("no noise" if value == "none" else value)
        else:
            name = leaf.removesuffix("_multiplier") if leaves.count(leaf) == 1 else key
            parts.append(f"{name}={value}")
    return " ".join(map(isolated, parts))
