"""What the attacks on a study found, as stored values. Reading them loads no attack."""

from typing import Literal, get_args

from fedpriv.attacks.membership.result import Auc, MembershipBound, MembershipScores, Roc, far_above
from fedpriv.core.result import Interval, Result

FORMAT = 1
HIDE_BELOW = 5  # rows: the usual rule for small cells
AttackName = Literal["membership", "rebuilding", "audit"]
ATTACKS: tuple[AttackName, ...] = get_args(AttackName)
# The study's own noise; no noise, with small cells hidden; neither.
Protection = Literal["noise", "hiding", "none"]
PROTECTIONS: tuple[Protection, ...] = get_args(Protection)


class ReleaseMembership(Result):
    """How well the people in one kind of result can be told from outsiders."""

    release: str  # such as "tables"
    questions: tuple[int, ...]
    epsilon: float  # of these questions together
    bound: MembershipBound | None
    replayed_on: int  # people
    sampled: bool  # whether those are fewer than half of the study's
    scores: dict[Protection, MembershipScores]
    roc: dict[Protection, Roc]
    limit: Roc  # the proven one, under the noise
    shuffled: Auc  # the scores without noise, against shuffled answers

    @property
    def refuted(self) -> bool:
        return self.scores["noise"].refutes(self.bound)

    @property
    def lower_limits(self) -> list[float]:
        """Its least AUC and least rate of members found, with the noise and then without."""
        both = self.scores["noise"], self.scores["none"]
        pairs = ((max(each.auc_interval[0], 0.5), max(each.tpr_lower, 0.01)) for each in both)
        return [limit for pair in pairs for limit in pair]

    def beats(self, other: "ReleaseMembership") -> bool:
        """Return whether any of its `lower_limits` lies above chance and the other's figure."""
        both = other.scores["noise"], other.scores["none"]
        pairs = ((max(each.auc, 0.5), max(each.tpr_at_1pct_fpr or 0, 0.01)) for each in both)
        theirs = [figure for pair in pairs for figure in pair]
        return any(own > figure for own, figure in zip(self.lower_limits, theirs, strict=True))


class Rebuilt(Result):
    """One list of guesses, as long as the number of different rows that are sought."""

    unique: float  # the fraction of the unique rows that are on the list
    unique_interval: Interval
    right: float  # the fraction of the list that are real rows
    surest_right: float  # the same for its first tenth
    # The fraction of unique rows that get on the list even when they are left out of the tables.
    chance: float | None = None
    chance_interval: Interval | None = None


class Rebuilding(Result):
    """Whole rows, in the columns of some tables, that were rebuilt from their counts."""

    questions: tuple[int, ...]
    epsilon: float  # of these questions together
    columns: tuple[str, ...]
    condition: str  # that the sought rows meet, in words
    tables: int
    sought_rows: int
    unique_rows: int  # among those: rows that no other person in the tables has
    known_rows: int  # other people's rows in the same tables, which the attacker holds
    reference_rows: int  # all the rows that the attacker holds
    found: dict[Protection, Rebuilt]
    guessing: Rebuilt  # from the attacker's rows alone
    bound: float  # on `unique` under the noise, given the most that `chance` may be

    @property
    def leak(self) -> bool:
        """Whether the noisy tables rebuild rows that are in them more often than others."""
        found = self.found["noise"]
        return found.unique_interval[0] > (found.chance_interval or (0, 1))[1]

    @property
    def refuted(self) -> bool:
        found = self.found["noise"]
        return far_above(self.bound, found.unique, found.unique_interval[0])


class QueryAudit(Result):
    """How far one kind of query was shown to reveal a person, against what is stated for it."""

    name: str
    shared: bool  # whether regions shared the noise
    stated_mu: float
    proven_mu: float  # the true μ is at least this, with the confidence below
    confidence: float
    people: int  # by whom the two tables differ
    trials: int
    right: int  # trials in which the auditor told the tables apart

    @property
    def refuted(self) -> bool:
        return self.proven_mu > self.stated_mu


class NoiseCheck(Result):
    """The noise in the study's own answers, over what is stated for them."""

    values: int
    ratio: float  # of standard deviations
    ratio_interval: Interval
    too_little: bool  # by more than chance explains once in a million times


class StudyAttacks(Result):
    """It reads the rows without noise, so no ε covers it."""

    format: int = FORMAT
    asked: str  # a digest of what the study had asked
    epsilon: float  # of the whole study
    delta: float
    unit: str  # whom ε protects
    most_picked_out: float  # the proven limit for the whole study, at 1% false positives
    on_nodes: bool
    hide_below: int
    answered: tuple[int, ...]  # the published questions that are no models
    models: tuple[int, ...]  # the questions that are runs, which have attacks of their own
    membership: tuple[ReleaseMembership, ...]
    rebuilding: Rebuilding | None
    audits: tuple[QueryAudit, ...]
    noise: NoiseCheck | None
    unaudited: tuple[int, ...]  # questions with a kind of query that has no worst-case pair
    untested: dict[AttackName, str]  # why, in a sentence

    @property
    def clearest_membership(self) -> ReleaseMembership | None:
        """The attack to quote: the last, on all results, unless another clearly does better."""
        if not self.membership:
            return None
        *others, overall = self.membership
        rivals = [each for each in others if each.beats(overall)]
        return max([overall, *rivals], key=lambda each: each.lower_limits)

    @property
    def refuted(self) -> bool:
        """Whether a measurement contradicts the study's guarantee."""
        measured = (*self.membership, self.rebuilding, *self.audits)
        too_little = self.noise is not None and self.noise.too_little
        return too_little or any(each.refuted for each in measured if each)
