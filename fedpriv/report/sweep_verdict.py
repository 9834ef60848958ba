"""A sweep's verdict in plain words: the range of its runs, and the selected one."""

import math
from collections.abc import Sequence

from fedpriv.report import numbers
from fedpriv.report.findings import OBSERVERS
from fedpriv.report.numbers import in_hundred, several
from fedpriv.report.statements import Card, Tone, Verdict
from fedpriv.report.sweep_exposure import exposure_of, limit_of, worst_finding
from fedpriv.report.sweep_points import Point
from fedpriv.report.verdict import (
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
