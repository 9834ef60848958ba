"""The plain words that a run's page and a sweep's page share."""

from collections.abc import Collection, Sequence

from fedpriv.attacks.reconstruction.result import Inversion
from fedpriv.core.console import isolated
from fedpriv.core.settings.base import Observer
from fedpriv.core.stored.run import SavedRun
from fedpriv.report.findings import ran, tested
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred
from fedpriv.report.toolkit.page import Card
from fedpriv.runs.results import Privacy, Summary

NAMES = {
    "model": "Whoever gets the final model",
    "region": "A participating region",
    "server": "The server",
}
SEES = {
    "model": "Sees the trained model, and nothing of the training.",
    "region": "Sees the shared model after every round, and aims at the other regions' people.",
    "server": "Sees every region's update in every round.",
}
NO_PROOF = "Nothing. Without noise, anyone's record may be exposed."
NOT_SAFE = "That does not show that nothing leaks."
QUESTIONS = {
    "membership": "picking people out",
    "inversion": "rebuilding records",
    "attribute": "guessing a hidden column",
    "canary": "an audit of ε",
}
_APPLICABLE = {
    "model": ("membership", "attribute"),
    "region": ("membership", "inversion"),
    "server": ("membership", "inversion", "canary"),
}

ACHIEVES, COST, GUARANTEE = "What the model achieves", "What protection cost", "The guarantee"
PICKING_OUT = (
    "To pick someone out is to tell that their record was used. The limit is proven for any "
    "attacker who wrongly names at most 1 in 100 outsiders, and for the least protected region. "
    "Blind guessing picks out 1."
)
HIDDEN_CARDS = (
    Card(ACHIEVES, "Hidden", "The test records are too few, or too alike, to show their scores."),
    Card(COST, "Hidden", "It would show the same scores."),
)
REFUTED_CARD = Card(GUARANTEE, "Refuted", "The training did not behave as its ε assumes.")
UNPROTECTED_CARD = Card(GUARANTEE, "None", "Keeping the records at home does not hide them.")

# Beyond this ε the limit can be small only because few records are drawn, and those lie open.
LARGE_EPSILON = 10.0
# The caveats that take the guarantee away, rather than qualify it.
_VOIDING = {
    "seeded_noise": "This is a simulation. Its noise can be removed by whoever knows the seed, "
    "so the limit holds for the same training with randomness=secure. Do not release this model.",
    "inferred_schema": "The table's ranges and categories were read from the data itself. "
    "The limit does not cover what they reveal.",
    "large_delta": "δ is too large for regions of this size: it lets some records be exposed.",
}


def warnings(caveats: Collection[str]) -> list[str]:
    return [text for key, text in _VOIDING.items() if key in caveats]


def in_sentence(observer: Observer) -> str:
    return NAMES[observer][0].lower() + NAMES[observer][1:]


def at_most(limit: float) -> str:
    return f"more than {numbers.in_hundred_limit(limit)} of 100 people"


def cost_card(reference: float, accuracy: float, text: str) -> Card:
    """Return the card of the accuracy lost. `text` says what the reference is."""
    lost = reference - accuracy
    figure = f"{in_hundred(lost)} fewer right" if lost >= 0.0005 else "No loss seen"
    return Card(COST, figure, f"{text} gets {in_hundred(reference)} of 100 right.")


def rebuilt(result: Inversion) -> str:
    return (
        f"an attack rebuilt {in_hundred(result.cell_accuracy)} of 100 recorded values; "
        f"guessing gets {in_hundred(result.baseline_accuracy)}."
    )


def guessed_right(summaries: Sequence[Summary], observer: Observer) -> float | None:
    """Return how often the attacker of the leakage replays guessed right, at least."""
    found = [each.leakage.measured.get(observer) for each in summaries if each.leakage]
    return max((each.lower_guessing_accuracy for each in found if each), default=None)


def knowing_all_others(right: float) -> str:
    attacker = "an attacker who knew all other records"
    if right <= 0.5:
        return f"{attacker} was not shown to beat guessing."
    return (
        f"{attacker} told whether one was used at least {in_hundred(right)} times in 100, "
        "where guessing gives 50."
    )


def untested(summaries: Sequence[Summary], observer: Observer, audit: bool = True) -> list[str]:
    """Return the questions that were not put for the observer, in all runs or in some."""
    sentences = []
    for kind in _APPLICABLE[observer]:
        missing = sum(not ran(each, kind, observer) for each in summaries)
        if missing and (audit or kind != "canary"):
            part = f", in {missing} of {len(summaries)} runs" if missing < len(summaries) else ""
            sentences.append(f"{QUESTIONS[kind][0].upper()}{QUESTIONS[kind][1:]}{part}.")
    inversions = tested(Inversion, *summaries, observer=observer)
    if inversions and all(each.replay for each in inversions):
        sentences.append("Rebuilding records from the saved rounds themselves.")
    return sentences


def coverage(privacy: Privacy) -> list[tuple[str, str]]:
    """Return what the guarantee is about, as terms and their meanings."""
    unit, odds = privacy.unit.capitalize(), numbers.count(1 / privacy.delta)
    if privacy.unit == "one record":
        unit += ". A person with several records is protected less"
    return [
        ("Unit", f"{unit}."),
        (
            "Neighbours",
            f"Two tables that differ by {privacy.unit}, {privacy.neighbours}. Whatever "
            "leaves a region is about as likely with one as with the other; ε limits the gap.",
        ),
        (
            "δ",
            f"{privacy.delta:g}, or 1 in {odds}: a small chance by which that limit may slip.",
        ),
        (
            "Covered",
            "Every update that a region sends in every round, and so every model. Regions' "
            "budgets do not add up, as each person is in one region.",
        ),
        (
            "Not covered",
            "What the model reveals about people in general, any other use of the same records, "
            "and a break-in at a region.",
        ),
    ]


def table_name(run: SavedRun) -> str:
    dataset = run.settings.dataset
    return isolated(dataset.path.rstrip("/").rpartition("/")[2] if dataset.path else dataset.name)


def versions(run: SavedRun) -> str:
    return ", ".join(f"{name} {each}" for name, each in run.manifest.versions.items())
