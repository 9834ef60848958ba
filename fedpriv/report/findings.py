"""A summary's findings by kind and observer, and what they leave untested or in doubt."""

from collections.abc import Sequence
from typing import TypeVar

from fedpriv.attacks.membership.result import Membership
from fedpriv.attacks.results import Attribute, Inversion
from fedpriv.core.result import Finding, Skipped
from fedpriv.core.settings.base import OBSERVERS, Observer
from fedpriv.report.disclosure import Withheld
from fedpriv.report.toolkit import numbers
from fedpriv.runs.results import AttackResult, Summary

QUESTIONS = {
    "membership": "picking records out",
    "inversion": "rebuilding records",
    "attribute": "guessing a hidden column",
    "canary": "checking ε by experiment",
    "trap_reconstruction": "rebuilding records",
    "inconsistency": "singling out a region's update",
}
_APPLICABLE = {
    "model": ("membership", "attribute"),
    "region": ("membership", "inversion"),
    "server": ("membership", "inversion", "canary"),
    "malicious_server": ("membership", "trap_reconstruction", "inconsistency"),
}
_MISSED = "It missed a known leak, so its finding nothing here means little."
_INTERRUPTED = "It was interrupted, and its figures cover the part that it finished."


def untested(summaries: Sequence[Summary], observer: Observer, audit: bool = True) -> list[str]:
    """Return the questions that were not put for the observer, in all runs or in some."""
    sentences = []
    hides_updates = any(each.training.aggregation != "plain" for each in summaries)
    for kind in _APPLICABLE[observer]:
        if kind == "inconsistency" and not hides_updates:
            continue
        missing = sum(not ran(each, kind, observer) for each in summaries)
        if missing and (audit or kind != "canary"):
            part = f", in {missing} of {len(summaries)} runs" if missing < len(summaries) else ""
            sentences.append(f"{QUESTIONS[kind][0].upper()}{QUESTIONS[kind][1:]}{part}.")
    inversions = tested(Inversion, *summaries, observer=observer)
    if inversions and all(each.replay and not each.rare_rows for each in inversions):
        sentences.append("Rebuilding records from the saved rounds themselves.")
    return sentences


Kind = TypeVar("Kind", bound=Finding)
_OTHER_KINDS = QUESTIONS.keys() - {"membership"}


def findings(
    *summaries: Summary, kind: str | None = None, observer: Observer | None = None
) -> list[tuple[str, AttackResult]]:
    """Return each attack with its result: by run, and then from the observer who sees least."""
    return [
        (attack, results[who])
        for summary in summaries
        for who in ([observer] if observer else OBSERVERS)
        for attack, results in summary.attacks.items()
        if who in results and kind in (None, attack if attack in _OTHER_KINDS else "membership")
    ]


def tested(kind: type[Kind], *summaries: Summary, observer: Observer | None = None) -> list[Kind]:
    return [one for _, one in findings(*summaries, observer=observer) if isinstance(one, kind)]


def ran(summary: Summary, kind: str | None = None, observer: Observer | None = None) -> bool:
    """Return whether such an attack ran, even if its figures are hidden."""
    return any(one.ran for _, one in findings(summary, kind=kind, observer=observer))


def hidden_attacks(*summaries: Summary, observer: Observer | None = None) -> list[str]:
    """Return a sentence on the attacks whose figures are hidden. Hiding must not read as safe."""
    found = findings(*summaries, observer=observer)
    if not (names := {name: None for name, one in found if isinstance(one, Withheld)}):
        return []
    leak = any(one.leak for one in tested(Withheld, *summaries, observer=observer))
    outcome = "They show a leak." if leak else "They show no clear leak, which is no proof."
    listed = numbers.listing(list(names))
    return [f"The figures of {listed} are hidden, as they could show people's answers. {outcome}"]


def assumptions(*summaries: Summary) -> list[str]:
    """Return what each attacker knew, how each was limited, and why any could not run."""
    said: dict[str, tuple[dict[str, None], dict[str, None]]] = {}
    for attack, result in findings(*summaries):
        # A note tells of its own run's figures, and is left to that run's page.
        for text in filter(None, _qualifications(result, with_note=len(summaries) == 1)):
            attacks, observers = said.setdefault(text, ({}, {}))
            attacks[attack] = observers[result.observer] = None
    return [f"{', '.join(what)} ({', '.join(who)}): {text}" for text, (what, who) in said.items()]


def doubts(*summaries: Summary) -> list[str]:
    """Return the warnings that an attack which found nothing was too weak, or interrupted."""
    return [text for text in assumptions(*summaries) if text.endswith((_MISSED, _INTERRUPTED))]


def _qualifications(result: AttackResult, with_note: bool) -> list[str | None]:
    if isinstance(result, Skipped):
        return [] if result.ran else [f"Not tested. {result.skipped}"]
    if isinstance(result, Membership):
        sound = result.controls.known_leak.found
        replayed = f"It replayed the training {result.replays} times, each for other records."
        replays = replayed if result.replays and with_note else None
        return [result.knowledge, result.limited, replays, None if sound else _MISSED]
    partial = isinstance(result, Inversion | Attribute) and result.partial
    return [result.knowledge, result.note if with_note else None, _INTERRUPTED if partial else None]
