"""The membership game on a study's questions.

A study uses every row, which leaves no outsiders to score an attack on. So its questions are
replayed at their own μ on a random half of its people. The other half are the outsiders, and the
attacker's reference: a part of them is scored while the attacker holds the rest. Half as many
members hide a person less well, and a reference of that size blurs about as much again, so the
result stands for the whole study against an attacker who knows its population exactly.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership.result import Roc
from fedpriv.attacks.membership.score import auc_figures, figures, roc_points
from fedpriv.attacks.study.membership import Evidence, people_of, scores
from fedpriv.attacks.study.result import PROTECTIONS, Protection, ReleaseMembership
from fedpriv.core.arrays import Bools, Doubles, Ints
from fedpriv.core.progress import track
from fedpriv.core.rows import Columns
from fedpriv.privacy.randomness import seeded_generator
from fedpriv.runs.bounds import bound
from fedpriv.study.measures.releases import RELEASES, Replays, Seen, drawn_on
from fedpriv.study.measures.replay import Published, epsilon_and_tradeoff, taken

TOGETHER = "results together"
_PARTS = 4
_RATES = tuple(np.geomspace(1e-3, 1, 40).tolist())  # of false positives
_ENOUGH_SCORED, _FEWEST_SCORED = 4000, 20  # on each side
_MOST_ROWS, _MOST_SUMMANDS = 400_000, 8_000_000
_MOST_SUBGROUPS = 3


@dataclass(frozen=True)
class Split:
    """People in a random order, dealt out in turn to the members and to the outsiders."""

    rows: Columns
    place: Ints  # of each row's person, in that order

    @staticmethod
    def of(rows: Columns, most_rows: int, seed: int) -> "Split":
        person = people_of(rows)
        people = int(person.max(initial=0)) + 1
        place = seeded_generator("study split", seed).permutation(people)[person]
        kept = place < people * most_rows / max(len(rows), 1)
        return Split(taken(rows, kept), place[kept])

    @property
    def member(self) -> Bools:
        return np.asarray(self.place % 2 == 0)

    def people(self, which: Bools) -> int:
        return len(np.unique(self.place[which]))

    def can_score(self, covered: Bools) -> bool:
        """Return whether these rows are those of enough members, and of enough outsiders."""
        sides = (self.member, ~self.member)
        return all(self.people(covered & side) >= _FEWEST_SCORED for side in sides)

    def parts(self, covered: Bools) -> Iterator[tuple[Bools, Bools]]:
        """Yield the rows of some candidates, and those of their reference, until enough are scored.

        A candidate is a person with a row among `covered`.
        """
        candidate, scored = np.isin(self.place, self.place[covered]), 0
        part = self.place // 2 % _PARTS
        for number in range(_PARTS):
            places = np.unique(self.place[candidate & (part == number)])
            own = np.isin(self.place, places[: 2 * (_ENOUGH_SCORED - scored)])
            if own.any():
                yield own, ~self.member & (part != number)
                scored += (self.people(own) + 1) // 2


def measure_membership(
    questions: Sequence[Published], rows: Columns, delta: float, hide_below: int, seed: int = 0
) -> Iterator[ReleaseMembership]:
    """Yield a result for each exposed subgroup, for each kind of release, and for all together."""
    width = sum(RELEASES[each.kind].width(each) for each in questions)
    split = Split.of(rows, min(_MOST_ROWS, _MOST_SUMMANDS // width), seed)
    replays = Replays(questions, taken(split.rows, split.member), hide_below, seed)
    seen = {
        asked.number: RELEASES[asked.kind].seen(replays, asked)
        for asked in track(questions, "Replaying the questions")
    }
    about = {
        number: np.any([each.covers(split.rows) for each in own["none"]], axis=0)
        for number, own in seen.items()
    }
    for name, group, covered in track(_games(questions, about, split), "Picking people out"):
        evidence = _evidence([seen[each.number] for each in group])
        found, member = _play(split, evidence, covered)
        shuffled = seeded_generator("shuffled membership", seed).permutation(member)
        epsilon, tradeoff = epsilon_and_tradeoff(drawn_on(group, questions), delta)
        yield ReleaseMembership(
            release=name,
            questions=tuple(each.number for each in group),
            epsilon=epsilon,
            bound=bound(tradeoff),
            replayed_on=split.people(split.member),
            sampled=len(split.rows) < len(rows),
            scores={way: figures(own, own > np.median(own), member) for way, own in found.items()},
            roc={way: roc_points(own, member) for way, own in found.items()},
            limit=Roc(fpr=_RATES, tpr=tuple(tradeoff.max_tpr(_RATES).tolist())),
            shuffled=auc_figures(found["none"], shuffled),
        )


class _Game(NamedTuple):
    name: str  # for the report
    questions: Sequence[Published]  # whose answers the attacker reads
    covered: Bools  # the rows of the people whom it is scored on


def _games(questions: Sequence[Published], about: Mapping[int, Bools], split: Split) -> list[_Game]:
    """Return what to attack. `about` holds the rows that each question is about, by its number."""

    def rows_of(some: Sequence[Published]) -> Bools:
        return np.asarray(np.any([about[each.number] for each in some], axis=0))

    if not split.can_score(everyone := rows_of(questions)):
        raise CannotAttack("The questions are about too few people to score an attack on.")
    kinds = [
        _Game(release.name, own, rows_of(own))
        for kind, release in RELEASES.items()
        if (own := [each for each in questions if each.kind == kind])
    ]
    if len(kinds) > 1:
        kinds.append(_Game(TOGETHER, questions, everyone))

    # Detailed answers about a few people expose those people, and a score over everyone would
    # hide that. So the subgroups with most figures for each row are also scored by themselves.
    subgroups = []
    for condition in dict.fromkeys(each.condition for each in questions if each.condition):
        own = [each for each in questions if each.condition == condition]
        covered = rows_of(own)
        if 2 * covered.sum() <= everyone.sum() and split.can_score(covered):
            detail = sum(RELEASES[each.kind].figures(each) for each in own) / covered.sum()
            game = _Game(f"results about the rows where {condition}", questions, covered)
            subgroups.append((detail, game))
    subgroups.sort(key=lambda each: -each[0])
    most_detailed = [game for _, game in subgroups[:_MOST_SUBGROUPS]]
    return most_detailed + [game for game in kinds if split.can_score(game.covered)]


def _evidence(answers: Sequence[Seen]) -> dict[Protection, list[Evidence]]:
    """Return all that the answers show under each protection that applies to any of them."""
    ways = [way for way in PROTECTIONS if any(way in each for each in answers)]
    # A rule for small cells leaves whatever is no table as it is without noise.
    return {way: [one for each in answers for one in each.get(way, each["none"])] for way in ways}


def _play(
    split: Split, evidence: dict[Protection, list[Evidence]], covered: Bools
) -> tuple[dict[Protection, Doubles], Bools]:
    """Return the candidates' scores under each protection, and which of them are members."""
    found: dict[Protection, list[Doubles]] = {way: [] for way in evidence}
    member = []
    for own, others in split.parts(covered):
        candidates, reference = taken(split.rows, own), taken(split.rows, others)
        scale = split.people(split.member) / split.people(others)
        for way, seen in evidence.items():
            found[way].append(scores(seen, candidates, reference, scale))
        first_rows = np.unique(people_of(candidates), return_index=True)[1]
        member.append(split.member[own][first_rows])
    return {way: np.concatenate(each) for way, each in found.items()}, np.concatenate(member)
