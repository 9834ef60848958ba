"""A sweep's verdict in plain words: the selected run, and what each observer can learn."""

import math
from collections.abc import Sequence

from fedpriv.core.files import Json
from fedpriv.report.findings import OBSERVERS, Finding, hidden_attacks, ran, tested
from fedpriv.report.run import exposure
from fedpriv.report.run.exposure import FOUND, NOT_SAFE, QUESTIONS, beats_baseline, in_sentence
from fedpriv.report.run.verdict import (
    ACHIEVES,
    COST,
    GUARANTEE,
    HIDDEN_CARDS,
    LARGE_EPSILON,
    PICKING_OUT,
    REFUTED_CARD,
    lost,
    warnings,
)
from fedpriv.report.sweep.points import Point
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred, several
from fedpriv.report.toolkit.page import Card, Exposure, Tone, Verdict
from fedpriv.runs.strongest import strongest
from fedpriv.runs.sweeps.select import Selection


def verdict_of(
    points: Sequence[Point], selection: Selection | None, chosen: Point | None
) -> Verdict:
    jobs = [job for point in points for job in point.jobs]
    finished = [point for point in points if point.summaries]
    remarks: list[str] = []
    if failed := sum(job.failure is not None for job in jobs):
        remarks.append(f"{failed} of {several(len(jobs), 'job')} failed: see the table of jobs.")
    if not finished:
        return Verdict("alarm", "No run of this sweep has finished.", remarks, (), ())
    bare = [point for point in finished if point.epsilon == math.inf]
    protected = [point for point in finished if point.epsilon != math.inf]
    # The one that the page leads with: the selected, or else the best of the strictest.
    subject = chosen or min(
        finished, key=lambda p: (p.refuted, float(f"{p.epsilon:.3g}"), -_accuracy(p))
    )
    proven = subject.epsilon != math.inf and not subject.refuted
    remarks += [*([PICKING_OUT] if proven else []), worst_finding(bare, protected)]
    remarks += warnings(subject.summaries[0]["privacy"]["caveats"] if proven else ())
    tone: Tone = "warning" if (subject.epsilon or 0) > LARGE_EPSILON else "bounded"
    cards = _cards(finished, subject)
    exposures = [exposure_of(observer, bare, protected) for observer in OBSERVERS]
    if refuted := [point.name.removesuffix(" (refuted)") for point in finished if point.refuted]:
        headline = f"A measurement contradicted the guarantee of {numbers.listing(refuted)}."
        if chosen is not None:
            remarks.insert(0, f"Selected among the others: “{chosen.name}”. {_offer(chosen)}")
        return Verdict("alarm", f"{headline} Do not rely on it.", remarks, cards, exposures)
    if selection is not None and chosen is None:
        headline = f"No run keeps to the budget: {selection.question.describe()}."
        return Verdict("alarm", headline, remarks, cards, exposures)
    if selection is not None and chosen is not None:
        budget = selection.question.describe()
        remarks.insert(0, f"It is the most accurate that keeps to the budget: {budget}.")
        headline = f"Selected: “{chosen.name}”. {_offer(chosen)}"
        return Verdict(tone, headline, remarks, cards, exposures)
    if not protected:
        headline = "No run of this sweep has a privacy guarantee."
        return Verdict("alarm", headline, remarks, cards, exposures)
    if len({point.table for point in finished}) == 1:
        remarks.append("No budget has been set. `fedpriv select` picks the best run within one.")
    headline = f"The strictest setting is “{subject.name}”. {_offer(subject)}"
    return Verdict(tone, headline, remarks, cards, exposures)


def _offer(point: Point) -> str:
    accuracy = point.utility("accuracy")
    right = f"It gets {in_hundred(accuracy.value)} of 100 right" if accuracy else "It finished"
    if point.epsilon == math.inf:
        return f"{right}, and has no guarantee."
    if (point.epsilon or 0) > LARGE_EPSILON:
        return f"{right}, and its guarantee is weak: ε = {numbers.epsilon(point.epsilon)}."
    return f"{right}, and no attack can pick out more than {limit_of(point)}."


def _accuracy(point: Point) -> float:
    return found.value if (found := point.utility("accuracy")) else 0.0


def _cards(finished: Sequence[Point], subject: Point) -> list[Card]:
    """Only runs on the subject's table are compared with it."""
    peers = [point for point in finished if point.table == subject.table]
    accuracy, majority = _accuracy(subject), subject.utility("majority_accuracy")
    text = f"With “{subject.name}”."
    if majority:
        text += f" Always giving the commonest answer gets {in_hundred(majority.value)}."
        text += "" if accuracy > majority.value else " So this model is of no use."
    cost = Card(COST, "Not measured", "The sweep has no run with mechanism=none to compare with.")
    if unprotected := [
        point for point in peers if point.mechanism == "none" and not point.is_hidden
    ]:
        reference = max(map(_accuracy, unprotected))
        without = f"Without protection, the model gets {in_hundred(reference)} of 100 right."
        cost = Card(COST, lost(reference - accuracy), without)
    guarantee = Card(GUARANTEE, "None", "Keeping the records at home does not hide them.")
    if subject.refuted:
        guarantee = REFUTED_CARD
    elif subject.epsilon != math.inf:
        privacy = subject.summaries[0]["privacy"]
        guarantee = Card(
            GUARANTEE,
            f"ε = {numbers.epsilon(subject.epsilon)}",
            f"In the worst region, at δ = {privacy['delta']:g}, for {privacy['unit']}. It holds if "
            "this run alone is released: together the sweep's runs spend more.",
        )
    if subject.is_hidden:
        return [*HIDDEN_CARDS, guarantee]
    return [Card(ACHIEVES, f"{in_hundred(accuracy)} of 100 right", text), cost, guarantee]


_BEYOND_GUESSING = 0.015  # of the members picked out, where guessing finds 0.01
_HIDDEN = "Sees every update; under secure aggregation their sum; under CKKS, ciphertexts."


def exposure_of(observer: str, bare: Sequence[Point], protected: Sequence[Point]) -> Exposure:
    """`bare` are the settings without a guarantee, and `protected` those with one."""
    measured, leaks = [], False
    for condition, group in _conditions(bare, protected):
        attacked = [point for point in group if point.attack(observer)]
        if leaking := [point for point in attacked if _leaks(point, observer)]:
            leaks = True
            measured.append(f"{condition}, {_worst(leaking, len(attacked), observer)}")
        elif attacked:
            measured.append(f"{condition}, no attack was clearly better than guessing. {NOT_SAFE}")
        summaries = _summaries(group)
        findings = [each for each in _rebuilt(summaries) if each.observer == observer]
        measured += [f"{condition}, {_reconstruction(each)}" for each in findings]
        leaks |= any(map(beats_baseline, findings))
        if (right := _guessed_right(summaries, observer)) is not None:
            leaks |= right > 0.5
            measured.append(f"{condition}, in replays, {exposure.knowing_all_others(right)}")
    summaries = _summaries([*bare, *protected])
    kinds = {each.kind for s in summaries for each in tested(s) if each.observer == observer}
    if others := [QUESTIONS[kind] for kind in ("attribute", "canary") if kind in kinds]:
        measured.append(f"The runs' own reports show {numbers.listing(others)}.")
    measured += hidden_attacks(*summaries, observer=observer)
    hidden = any(summary["training"]["aggregation"] != "plain" for summary in summaries)
    return Exposure(
        observer=exposure.NAMES[observer],
        sees=_HIDDEN if hidden and observer == "server" else exposure.SEES[observer],
        proven=_proven(bare, protected),
        measured=measured,
        untested=_untested(summaries, observer),
        leaks=leaks,
    )


def worst_finding(bare: Sequence[Point], protected: Sequence[Point]) -> str:
    said = []
    for condition, group in _conditions(bare, protected):
        leaking = [(point, each) for point in group for each in OBSERVERS if _leaks(point, each)]
        found = [(most.value, each) for p, each in leaking if (most := p.attack(each, FOUND))]
        share, observer = max(found, key=lambda each: each[0], default=(0.0, ""))
        if share > _BEYOND_GUESSING:
            who = in_sentence(observer)
            said.append(f"{condition}, {who} picked out up to {in_hundred(share)} of 100 people.")
        elif leaking:
            said.append(f"{condition}, an attack told members from outsiders better than guessing.")
        elif any(point.strongest_attack() for point in group):
            said.append(f"{condition}, no attack clearly picked people out, which is no proof.")
        rebuilt = filter(beats_baseline, _rebuilt(_summaries(group)))
        said += [f"{condition}, {_reconstruction(each)}" for each in rebuilt][:1]
    said += hidden_attacks(*_summaries([*bare, *protected]))
    return " ".join(said) or "No membership attack was run."


def limit_of(point: Point) -> str:
    return f"{in_hundred(numbers.rounded_up(point.limit(), 3))} of 100 people"


def _conditions(
    bare: Sequence[Point], protected: Sequence[Point]
) -> list[tuple[str, Sequence[Point]]]:
    return [("Without noise", bare), ("With noise", protected)]


def _summaries(points: Sequence[Point]) -> list[Json]:
    return [summary for point in points for summary in point.summaries]


def _proven(bare: Sequence[Point], protected: Sequence[Point]) -> list[str]:
    if not protected:
        return [exposure.NO_PROOF]
    void = [f"With “{point.name}”, nothing." for point in protected if point.refuted]
    if not (sound := [point for point in protected if not point.refuted]):
        return void
    best, worst = min(sound, key=Point.limit), max(sound, key=Point.limit)
    proven = [f"With “{best.name}”, no attack can pick out more than {limit_of(best)}."]
    if limit_of(worst) != limit_of(best):
        proven.append(f"The weakest limit is {limit_of(worst)}, with “{worst.name}”.")
    return proven + void + (["Without noise, nothing."] if bare else [])


def _leaks(point: Point, observer: str) -> bool:
    """In most of its runs: among many runs, one will pass for a leak by chance."""
    found = [strongest(summary["attacks"]).get(observer) for summary in point.summaries]
    leaks = [each["found"] for each in found if each]
    return 2 * sum(leaks) > len(leaks)


def _worst(leaking: Sequence[Point], attacked: int, observer: str) -> str:
    aucs = [(found.value, point) for point in leaking if (found := point.attack(observer))]
    auc, point = max(aucs, key=lambda each: each[0])
    text = "an attack beat guessing"
    if attacked > 1:
        text += f" in {len(leaking)} of {attacked} settings, most with “{point.name}”"
    text += f": it told a member from an outsider {in_hundred(auc)} times in 100"
    if found := point.attack(observer, FOUND):
        text += f", and picked out {in_hundred(found.value)} of 100 people"
    return f"{text}."


def _rebuilt(summaries: Sequence[Json]) -> list[Finding]:
    """Each observer's best reconstruction from saved updates, and then from replays."""
    found = [each for summary in summaries for each in tested(summary, "inversion")]
    found.sort(key=lambda each: each.result["advantage"])
    best = {(each.result["replay"], each.observer): each for each in found}
    return [best[key] for key in sorted(best)]


def _reconstruction(finding: Finding) -> str:
    result = finding.result
    source = "in a worst-case replay, not a saved round," if result["replay"] else "from an update,"
    return (
        f"{source} an attack rebuilt {in_hundred(result['cell_accuracy'])} of 100 recorded values; "
        f"guessing gets {in_hundred(result['baseline_accuracy'])}."
    )


def _guessed_right(summaries: Sequence[Json], observer: str) -> float | None:
    leakages = [each["leakage"]["observers"][observer] for each in summaries if "leakage" in each]
    key = "lower_guessing_accuracy"
    return max((each[key] for each in leakages if key in each), default=None)


def _untested(summaries: Sequence[Json], observer: str) -> list[str]:
    sentences = []
    for kind in exposure.APPLICABLE[observer]:
        missing = sum(all(f.observer != observer for f in ran(s, kind)) for s in summaries)
        question = QUESTIONS[kind][0].upper() + QUESTIONS[kind][1:]
        if missing:
            part = f", in {missing} of {len(summaries)} runs" if missing < len(summaries) else ""
            sentences.append(f"{question}{part}.")
    own = [each for each in _rebuilt(summaries) if each.observer == observer]
    if own and all(each.result["replay"] for each in own):
        sentences.append("Rebuilding records from the saved rounds themselves.")
    return sentences
