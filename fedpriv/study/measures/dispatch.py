"""Run the attacks on a study. They ask no region anything, so they spend nothing."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.study.result import ATTACKS, HIDE_BELOW, AttackName, QueryAudit, StudyAttacks
from fedpriv.attacks.study.worst_cases import WORST_CASES
from fedpriv.core import files
from fedpriv.core.errors import FedprivError, did_you_mean
from fedpriv.core.rows import Columns
from fedpriv.jobs.respondents import Respondents
from fedpriv.privacy.accounting import gaussian_mu
from fedpriv.queries.query import Query
from fedpriv.store.run import MANIFEST, SavedRun
from fedpriv.study import questions, rows
from fedpriv.study.folder import StudyFolder
from fedpriv.study.kinds import KINDS
from fedpriv.study.measures import stored
from fedpriv.study.measures.audit import audit
from fedpriv.study.measures.membership import measure_membership
from fedpriv.study.measures.noise import measure_noise
from fedpriv.study.measures.rebuilding import measure_rebuilding
from fedpriv.study.measures.releases import RELEASES
from fedpriv.study.measures.replay import Published
from fedpriv.study.release import study_facts

_ON_NODES = (
    "The rows are on the regions' nodes, so there is nothing here to score an attack against."
)
_NOT_ASKED = "Only other attacks were asked for."
# What each attack fills in, as it stands while that has not run.
_NOTHING: dict[AttackName, dict[str, Any]] = {
    "membership": {"membership": ()},
    "rebuilding": {"rebuilding": None},
    "audit": {"audits": (), "noise": None, "unaudited": ()},
}


def attack_study(
    study: StudyFolder, names: Sequence[str] = (), hide_below: object = HIDE_BELOW
) -> StudyAttacks:
    """Run the named attacks, or all, and save each result as it comes.

    Earlier results of the others are kept, unless the study has answered more since.

    Args:
        study: What to attack.
        names: Some of `ATTACKS`.
        hide_below: The noise is compared with hiding the cells that have fewer rows than this.
    """
    for name in set(names) - set(ATTACKS):
        fix = did_you_mean(name, ATTACKS, f"Its attacks are {', '.join(ATTACKS)}.")
        raise FedprivError(f"A study has no attack {name}.", fix)
    if not (isinstance(hide_below, int) and 2 <= hide_below <= 1_000_000):
        raise FedprivError(f"hide_below cannot be {hide_below!r}.", "Give 2 or more whole rows.")
    if not any(entry.key and entry.mu for entry in study.account().entries):
        raise FedprivError(
            f"The study {study.path} has no answer yet, so there is nothing to attack.",
            "Ask it something, as with `fedpriv table`.",
        )
    attacks = _Attacks(study, hide_below)
    found = _with_earlier(attacks.blank(), stored.read(study))
    for name in (each for each in ATTACKS if each in (names or ATTACKS)):
        untested = {key: why for key, why in found.untested.items() if key != name}
        try:
            found = found.replace(**getattr(attacks, name)(), untested=untested)
        except CannotAttack as reason:
            found = found.replace(**_NOTHING[name], untested=untested | {name: str(reason)})
        stored.write(study, found)
    return found


def _with_earlier(blank: StudyAttacks, earlier: StudyAttacks | None) -> StudyAttacks:
    """A result that refutes the guarantee stands until its own attack is run again."""
    if earlier is None:
        return blank
    found = blank
    for name, fields in _NOTHING.items():
        own = {key: getattr(earlier, key) for key in fields}
        same_rule = name == "audit" or earlier.hide_below == blank.hide_below
        is_current = earlier.asked == blank.asked and same_rule and name not in earlier.untested
        if is_current or blank.replace(**own).refuted:
            untested = {key: why for key, why in found.untested.items() if key != name}
            found = found.replace(**own, untested=untested)
    return found


class _Attacks:
    """Each attack is the method of its name, and returns its fields of the result."""

    def __init__(self, study: StudyFolder, hide_below: int) -> None:
        self._study, self._hide_below = study, hide_below
        self._facts = study_facts(study)
        self._delta, self._entries = self._facts.privacy.delta, study.account().entries
        folders = {
            each.number: study.ledger.folder_of(each.number) for each in self._facts.questions
        }
        self._runs = {n: SavedRun.open(at) for n, at in folders.items() if (at / MANIFEST).exists()}

    def blank(self) -> StudyAttacks:
        facts = self._facts
        return StudyAttacks(
            asked=files.digest(
                [(each.words, each.outcome, each.epsilon) for each in facts.questions]
            ),
            epsilon=facts.privacy.epsilon or 0.0,
            delta=self._delta,
            unit="people" if facts.schema.person else "records",
            most_picked_out=facts.success[0.01],
            on_nodes=facts.deployed,
            hide_below=self._hide_below,
            answered=tuple(each.number for each in facts.questions if each.tables or each.other),
            models=tuple(each.number for each in facts.questions if each.model),
            untested=dict.fromkeys(ATTACKS, _NOT_ASKED),
            **{key: value for fields in _NOTHING.values() for key, value in fields.items()},
        )

    def membership(self) -> dict[str, Any]:
        found = measure_membership(self._published, self._rows, self._delta, self._hide_below)
        return {"membership": tuple(found)}

    def rebuilding(self) -> dict[str, Any]:
        found = measure_rebuilding(self._published, self._rows, self._delta, self._hide_below)
        return {"rebuilding": found}

    def audit(self) -> dict[str, Any]:
        asked = {
            number: {query for each in run.log().requests for query in each.queries.values()}
            for number, run in self._runs.items()
        }
        unaudited = [
            number
            for number, own in asked.items()
            if not all(any(case.stands_for(q) for case in WORST_CASES.values()) for q in own)
        ]
        noise = None if self._study.kit else measure_noise(self._sums.values(), self._rows)
        return {"audits": tuple(self._audits(asked)), "noise": noise, "unaudited": unaudited}

    def _audits(self, asked: Mapping[int, set[Query]]) -> Iterator[QueryAudit]:
        """Audit each kind of query that was sent, at the least noise that it was sent with."""
        queries = [query for own in asked.values() for query in own]
        for case in WORST_CASES.values():
            for shared in (False, True):
                alike = [q for q in queries if case.stands_for(q) and q.is_share == shared]
                if alike:
                    mu = max(gaussian_mu(query.event()) for query in alike)
                    yield audit(case, mu, self._study.schema.rows_per_person, shared)

    @cached_property
    def _sums(self) -> dict[int, SavedRun]:
        """The runs of the questions that are no models."""
        return {n: run for n, run in self._runs.items() if self._entries[n - 1].kind in KINDS}

    @cached_property
    def _published(self) -> list[Published]:
        if self._study.kit:
            raise CannotAttack(_ON_NODES)
        found = []
        for each in self._facts.questions:
            name = self._entries[each.number - 1].kind
            if each.outcome == "published" and name in RELEASES:
                kind, run = KINDS[name], self._runs[each.number]
                said = kind.question(run), kind.answer(run), self._study.schema
                found.append(Published(each.number, name, *said, *questions.stored_plan(run)))
        if not found:
            raise CannotAttack("The study has no tables, coefficients or synthetic rows.")
        return found

    @cached_property
    def _rows(self) -> Columns:
        """All rows, each in its region if any question knows that by name."""
        plans = map(questions.stored_plan, self._sums.values())
        shown = dict.fromkeys(name for respondents, _ in plans for name in respondents.shown)
        return questions.columns_by_region(
            rows.as_kept(self._study), Respondents((), None, (*shown,))
        )
