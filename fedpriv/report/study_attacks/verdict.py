"""The attacks on a study in plain words. They state limits and findings, and never say "safe"."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fedpriv.attacks.membership.result import MembershipScores
from fedpriv.attacks.study.result import AttackName, Rebuilding, ReleaseMembership, StudyAttacks
from fedpriv.report.run.verdict import VOID, is_weak
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred, in_hundred_limit, listing, several
from fedpriv.report.toolkit.page import Card, Exposure, Tone, Verdict
from fedpriv.report.wording import GUARANTEE, NOT_SAFE

if TYPE_CHECKING:
    from fedpriv.study.folder import StudyFolder

_PICKING_OUT = (
    "To pick out is to tell that someone is in the study, while wrongly naming at most 1 outsider "
    "in 100. Blind guessing picks out 1."
)
_NAMES: dict[AttackName, str] = {
    "membership": "Picking people out",
    "rebuilding": "Rebuilding rows",
    "audit": "The audit",
}


def verdict_of(study: "StudyFolder", found: StudyAttacks) -> Verdict:
    remarks = [*_findings(found), *untested(study, found)]
    cards = [_rebuilding_card(found), _audit_card(found)]
    exposures = [_exposure(found, each) for each in found.membership]
    if found.refuted:
        return Verdict(
            "alarm",
            "Do not rely on this study's guarantee: a measurement contradicted it.",
            [*_contradictions(found), "Every ε and limit here is only what was claimed.", *remarks],
            [*cards, Card(GUARANTEE, "Refuted", "The study does not behave as its ε assumes.")],
            [replace(each, proven=[VOID], limit=1.0) for each in exposures],
        )
    most, epsilon = in_hundred_limit(found.most_picked_out), numbers.epsilon(found.epsilon)
    tone: Tone = "bounded"
    headline = f"With this noise, no attack can pick out more than {most} of 100 {found.unit}."
    if is_weak(found.most_picked_out, found.epsilon):
        tone = "warning"
        headline = f"The guarantee is weak: it lets an attack pick out {most} of 100 {found.unit}."
    text = f"It covers all of the study's answers together, at δ = {numbers.delta(found.delta)}."
    cards.append(Card(GUARANTEE, f"ε = {epsilon}", text))
    return Verdict(tone, headline, [_PICKING_OUT, *remarks], cards, exposures)


def _contradictions(found: StudyAttacks) -> Iterator[str]:
    if names := [each.name.lower() for each in found.audits if each.refuted]:
        yield f"The audit showed that {listing(names)} reveal more about a person than is stated."
    if found.noise and found.noise.too_little:
        yield f"The study's answers have {found.noise.ratio:.3g} times the stated noise."
    if names := [each.release for each in found.membership if each.refuted]:
        yield f"The attack on the {listing(names)} clearly passed its proven limit."
    if found.rebuilding and found.rebuilding.refuted:
        yield "More rows were rebuilt than the guarantee allows."


def _findings(found: StudyAttacks) -> Iterator[str]:
    if attack := found.clearest_membership:
        yield f"From the {attack.release}, {_told_apart(found, attack)}"
    if found.rebuilding:
        yield _rebuilt(found, found.rebuilding)


def _told_apart(found: StudyAttacks, attack: ReleaseMembership) -> str:
    noisy, exact = attack.scores["noise"], attack.scores["none"]
    if not (noisy.exposes or exact.exposes):
        return (
            "an attack did no better than guessing, even without noise: the figures are too few "
            f"to set one person apart. {NOT_SAFE} Without noise, someone who knew everyone else's "
            "rows could still tell whether a person is in the study."
        )
    words = f"an attack told a member from an outsider {_times(noisy)}"
    words += ", where guessing gives 50." if noisy.leak else ", not clearly above guessing's 50."
    words += f" Without noise it would do so {_times(exact)}"
    if hiding := attack.scores.get("hiding"):
        words += f", and {in_hundred(hiding.auc)} times {_if_hidden(found)}"
    words += "."
    if noisy.picks_out and not noisy.leak:
        words += f" Yet some people stand out: with the noise, it picked out {_picked_out(noisy)}."
    elif exact.picks_out and not exact.leak:
        words += f" Yet some people stand out: without noise, it picks out {_picked_out(exact)}."
    return words


def _if_hidden(found: StudyAttacks) -> str:
    return f"if cells under {found.hide_below:,} were hidden instead"


def _picked_out(scores: MembershipScores) -> str:
    rate = scores.tpr_estimate
    assert rate is not None
    low, high = map(in_hundred, rate.ends)
    return f"{in_hundred(rate.value)} of 100 members (likely range {low} to {high})"


def _times(scores: MembershipScores) -> str:
    low, high = map(in_hundred, scores.auc_interval)
    return f"{in_hundred(scores.auc)} times in 100 (likely range {low} to {high})"


def _rebuilt(found: StudyAttacks, rebuilding: Rebuilding) -> str:
    noisy, hiding, exact = (rebuilding.found[way] for way in ("noise", "hiding", "none"))
    words = (
        f"From the tables, an attack rebuilt {in_hundred(noisy.unique)} of 100 unique rows, which "
        "are rows that no other person has."
    )
    if noisy.chance is not None:
        effect = "gives rows away" if rebuilding.leak else "makes no clear difference"
        words += (
            f" When they were left out of the tables it rebuilt {in_hundred(noisy.chance)}, so "
            f"being in the tables {effect}."
        )
    return (
        f"{words} Without noise it would rebuild {in_hundred(exact.unique)}, and "
        f"{in_hundred(hiding.unique)} {_if_hidden(found)}. Guessing from other people's rows "
        f"gives {in_hundred(rebuilding.guessing.unique)}."
    )


def untested(study: "StudyFolder", found: StudyAttacks) -> Iterator[str]:
    for why in dict.fromkeys(found.untested.values()):
        names = [_NAMES[name].lower() for name, own in found.untested.items() if own == why]
        yield f"Not tested: {listing(names)}. {why}"
    attacked = {number for each in found.membership for number in each.questions}
    if attacked and (others := [str(each) for each in found.answered if each not in attacked]):
        yield (
            f"Not tested: picking people out from question {listing(others)}. No attack reads "
            "that kind of answer, but the guarantee covers it."
        )
    if others := [str(each) for each in found.unaudited if each not in found.models]:
        yield f"Not tested: the audit of question {listing(others)}. It has no test of that kind."
    if found.on_nodes:
        yield (
            "A region can test its own rows: it makes a study of its file, asks the same "
            "questions, attacks that study, and releases nothing from it."
        )
    for number in found.models:
        audit = " 'attacks=[loss,canary]'" if number in found.unaudited else ""
        command = f"fedpriv attack {_quoted(study.ledger.folder_of(number))}{audit}"
        lacking = " Its training is not audited here." if audit else ""
        yield f"The model of question {number} has attacks of its own: `{command}`.{lacking}"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def _rebuilding_card(found: StudyAttacks) -> Card:
    title = "Unique rows rebuilt"
    if (rebuilding := found.rebuilding) is None:
        return Card(title, "Not tested", found.untested["rebuilding"])
    noisy, exact = rebuilding.found["noise"], rebuilding.found["none"]
    text = f"Without noise it would be {in_hundred(exact.unique)}."
    if noisy.chance is not None:
        text = f"For rows that are left out of the tables it is {in_hundred(noisy.chance)}. {text}"
    return Card(title, f"{in_hundred(noisy.unique)} of 100", text)


def _audit_card(found: StudyAttacks) -> Card:
    title = _NAMES["audit"]
    if found.noise and found.noise.too_little:
        return Card(title, "Failed", "The study's answers have less noise than is stated.")
    if not found.audits:
        no_test = "It has no test for the kinds of query that the study sent."
        return Card(title, "Not tested", found.untested.get("audit", no_test))
    kinds = f"{several(len(found.audits), 'kind')} of query"
    if any(each.refuted for each in found.audits):
        return Card(title, "Failed", f"Of {kinds}, at least one reveals more than is stated.")
    least = min(each.proven_mu / each.stated_mu for each in found.audits)
    text = (
        f"On made-up worst cases, {kinds} revealed no more about a person than is stated. The "
        f"audit detected at least {least:.0%} of the stated amount: the nearer to 100%, the "
        "smaller the fault that it would find."
    )
    return Card(title, "Not refuted", text)


def _exposure(found: StudyAttacks, attack: ReleaseMembership) -> Exposure:
    noisy, bound = attack.scores["noise"], attack.bound
    told_apart = _told_apart(found, attack)
    measured = [told_apart[0].upper() + told_apart[1:]]
    if noisy.tpr_estimate and (noisy.leak or not noisy.picks_out):  # or else that is said already
        measured.append(f"With the noise it picked out {_picked_out(noisy)}.")
    proven = []
    if bound:
        most, epsilon = in_hundred_limit(bound.tpr_at_1pct_fpr), numbers.epsilon(attack.epsilon)
        proven.append(
            f"At most {most} of 100 members can be picked out from these (ε = {epsilon})."
        )
    asked = listing(list(map(str, attack.questions)))
    return Exposure(
        observer=f"A reader of the {attack.release}",
        sees=f"Sees what is published of question{'s' * (len(attack.questions) > 1)} {asked}.",
        proven=proven,
        measured=measured,
        untested=["An attacker who knows all the other members. The limit holds for that one too."],
        limit=bound.tpr_at_1pct_fpr if bound else 1.0,
        found=noisy.tpr_at_1pct_fpr,
        leaks=noisy.exposes,
    )


def knowledge(found: StudyAttacks) -> Iterator[str]:
    """Yield what each attacker knew, and how it was scored."""
    if found.membership:
        yield (
            f"{_NAMES['membership']}: the study has no outsiders, so its questions were replayed, "
            f"with the same amount of noise, on {found.membership[0].replayed_on:,} of its "
            f"{found.unit}. As many others served as outsiders. The attacker saw the answers as "
            "they would be published, all the values of each candidate, and the rows of three "
            "quarters of the outsiders, who were not scored at the same time."
        )
        if found.membership[0].sampled:
            yield (
                "The replay used less than half of the study, and a person is easier to spot among "
                "fewer. The figures thus stand for an attacker who knows the rows that it left out."
            )
    if rebuilding := found.rebuilding:
        where = f" where {rebuilding.condition}" if rebuilding.condition else ""
        subtracted = (
            f" Of those, {rebuilding.known_rows:,} are in the tables, and it subtracted them from "
            "the counts."
        )
        yield (
            f"{_NAMES['rebuilding']}: the attacker saw {several(rebuilding.tables, 'table')} as "
            f"published, and tried to rebuild {rebuilding.sought_rows:,} rows{where}. It knew the "
            f"study's {rebuilding.reference_rows:,} other rows."
            f"{subtracted if rebuilding.known_rows else ''} It was allowed as many guesses as "
            "there were different rows to find."
        )
    if found.membership or found.rebuilding:
        yield (
            f"Hiding leaves out every cell with fewer than {found.hide_below:,} rows, empty ones "
            "too, and gives all other figures exactly."
        )
    if found.audits:
        first = found.audits[0]
        yield (
            f"{_NAMES['audit']}: for each kind of query that the study sent, throw-away regions "
            f"ran this installation's client {first.trials:,} times, on one of two made-up "
            "tables. Those differ by people with too many rows, too large a weight and numbers "
            "beyond their range. How often the auditor guessed the table shows how much an answer "
            f"reveals at least, with {first.confidence:.1%} confidence. The audit does not cover "
            "the drafting of a schema or the regions' sizes"
            f"{', nor the software that a node really runs' if found.on_nodes else ''}."
        )
