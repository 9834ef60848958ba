"""The plain words that pages share."""

from collections.abc import Sequence

from fedpriv.attacks.results import InversionScores, Trick
from fedpriv.core.console import isolated
from fedpriv.core.metrics import METRICS, MetricName
from fedpriv.core.settings.base import OBSERVERS, Observer
from fedpriv.datasets.schema import Schema
from fedpriv.report import trust
from fedpriv.report.findings import (
    ran,
)
from fedpriv.report.toolkit import numbers
from fedpriv.report.toolkit.numbers import in_hundred
from fedpriv.report.toolkit.page import Card
from fedpriv.report.toolkit.table import TableColumn
from fedpriv.runs.results import Privacy, Summary
from fedpriv.store.run import SavedRun

NAMES = {
    "model": "Whoever gets the final model",
    "region": "A participating region",
    "server": "The server",
    "malicious_server": "A malicious server",
}
SEES = {
    "model": "Sees the trained model, and nothing of the training.",
    "region": "Sees the shared model after every round, and aims at the other regions' records.",
    "server": "Sees every region's update in every round.",
    "malicious_server": "Chooses the weights that it sends, to make chosen records stand out.",
}
NO_PROOF = "Nothing. Without a guarantee, any record may be exposed."
NOT_SAFE = "That does not show that nothing leaks."
TRICKS: dict[Trick, str] = {
    "models": "other models",
    "learning_rates": "other learning rates",
    "steps": "other steps and batches",
}

MEANINGS: dict[MetricName, str] = {
    "accuracy": "The proportion of predictions that are right.",
    "f1": "Precision and recall in one figure. The best is 1.",
    "auc": "How often it rates a case above a record that is not one. A coin gets 0.5.",
    "precision": "Of the cases that it predicts, the proportion that are real.",
    "recall": "Of the real cases, the proportion that it finds.",
    "average_precision": "How well it ranks the cases first. The best is 1.",
    "log_loss": "A penalty for being sure and wrong. Less is better.",
    "calibration_error": "How far its chances are from what comes true. Less is better.",
    "r2": "The proportion of the differences between records that it explains. The best is 1.",
    "rmse": "Its typical error, with more weight on large ones. Less is better.",
    "mae": "How far off it is on average. Less is better.",
}

ACHIEVES, COST, GUARANTEE = "What the model achieves", "What protection cost", "The guarantee"
EPSILON = "Epsilon (ε) measures how much privacy is given up. Smaller is safer."
PICKING_OUT = (
    "To pick out is to tell that a record was used. The limit is proven for any "
    "attacker who wrongly names at most 1 in 100 outsiders, and for the least protected region. "
    "Blind guessing picks out 1."
)
HIDDEN_CARDS = (
    Card(ACHIEVES, "Hidden", "The test records are too few, or too alike, to show their scores."),
    Card(COST, "Hidden", "It would show the same scores."),
)
WITHOUT_AGGREGATION = TableColumn("epsilon_without_aggregation", "ε unmasked", numbers.epsilon)
REFUTED_CARD = Card(GUARANTEE, "Refuted", "The training did not behave as its ε assumes.")
UNPROTECTED_CARD = Card(GUARANTEE, "None", "Keeping the records at home does not hide them.")


# Beyond this ε the limit can be small only because few records are drawn, and those lie open.
LARGE_EPSILON = 10.0
_EXPLORATORY = (
    "The table's ranges and categories were read straight off its rows, so a single record can "
    "show in the model, whatever the noise. Leave dataset.schema out to get a guarantee."
)
# The caveats that take the guarantee away, rather than qualify it.
_VOIDING = {
    "seeded_noise": "This is a simulation. Its noise can be removed by whoever knows the seed, "
    "so the limit holds for the same training with randomness=secure. Do not release this model.",
    "inferred_schema": "The table's ranges and categories were read from the data itself. "
    "The limit does not cover what they reveal.",
    "large_delta": "δ is too large for regions of this size: it lets some records be exposed.",
}


def warnings(privacy: Privacy) -> list[str]:
    """Return what takes the stated guarantee away, or why a run with noise states none."""
    if privacy.epsilon is not None:
        return [text for key, text in _VOIDING.items() if key in privacy.caveats]
    is_noisy = all(region.noise_multiplier for region in privacy.regions.values())
    return [_EXPLORATORY] if is_noisy and "inferred_schema" in privacy.caveats else []


def trusted(privacy: Privacy) -> list[str]:
    """Return what ε rests on, if only the regions' sum has all of the noise."""
    if privacy.epsilon is None:
        return []
    if privacy.colluders is None:
        return [trust.CURATOR] * _is_curated(privacy)
    return [trust.shared_noise(privacy.colluders, privacy.epsilon_without_aggregation)]


def observers(summary: Summary) -> list[Observer]:
    """Return whom a page speaks of. Beside a curator, only an attack can stand for a server."""
    if not _is_curated(summary.privacy):
        return list(OBSERVERS)
    return [each for each in OBSERVERS if each == "model" or ran(summary, observer=each)]


def _is_curated(privacy: Privacy) -> bool:
    """Whether the noise is on the sum with no region to trust, as in a study on one machine."""
    return privacy.mechanism == "distributed" and privacy.colluders is None


def if_aggregation_fails(privacy: Privacy) -> str:
    """Return a sentence to append wherever ε stands, if the regions share the noise."""
    if privacy.colluders is None:
        return ""
    left = trust.left_alone(privacy.epsilon_without_aggregation)
    return f" If the sharing of the noise fails: {left}."


def in_sentence(observer: Observer) -> str:
    return NAMES[observer][0].lower() + NAMES[observer][1:]


def protected(*privacies: Privacy) -> str:
    """Return what the guarantees protect. It is people only if a column told them apart."""
    return "people" if all(each.unit.startswith("one person") for each in privacies) else "records"


def at_most(limit: float, *privacies: Privacy) -> str:
    return f"more than {numbers.in_hundred_limit(limit)} of 100 {protected(*privacies)}"


def metric_name(metric: MetricName) -> str:
    """Return its title as it stands inside a sentence."""
    title = METRICS[metric].title
    return title.lower() if title[1].islower() else title


def scored(metric: MetricName, value: float) -> str:
    """Return a score in words, such as "84 of 100 right", to follow "The model gets"."""
    if metric == "accuracy":
        return f"{in_hundred(value)} of 100 right"
    return f"{metric_name(metric)} {numbers.measure(value)}"


def achieves_card(metric: MetricName, value: float, constant: float | None, text: str) -> Card:
    """Return the card of a score, beside the score of always giving the same answer."""
    if constant is not None:
        blind = "the average" if METRICS[metric].for_regression else "the commonest answer"
        shown = in_hundred(constant) if metric == "accuracy" else numbers.measure(constant)
        useless = METRICS[metric].sign * (value - constant) <= 0 and metric != "calibration_error"
        ending = ", so by this score the model is no better" if useless else ""
        text += f" Always giving {blind} gets {shown}{ending}."
    if metric != "accuracy":
        text += f" {METRICS[metric].title}: {MEANINGS[metric][0].lower()}{MEANINGS[metric][1:]}"
    figure = scored(metric, value)
    return Card(ACHIEVES, figure[0].upper() + figure[1:], text)


def guarantee_card(privacy: Privacy, ending: str) -> Card:
    text = f"{EPSILON} It is for {privacy.unit}, at δ = {numbers.delta(privacy.delta)}.{ending}"
    return Card(GUARANTEE, f"ε = {numbers.epsilon(privacy.epsilon)}", text)


def worse_by(metric: MetricName, lost: float) -> str:
    if metric == "accuracy":
        return f"{in_hundred(lost)} fewer right in 100"
    return f"{metric_name(metric)} worse by {numbers.measure(lost)}"


def cost_card(metric: MetricName, reference: float, value: float, text: str) -> Card:
    """Return the card of what was lost. `text` says what the reference is."""
    lost = METRICS[metric].sign * (reference - value)
    figure = worse_by(metric, lost)
    if metric != "accuracy" and reference:
        figure = f"{figure[0].upper()}{figure[1:]} ({lost / abs(reference):.0%})"
    seen = lost >= 0.0005 * (1 if metric == "accuracy" else abs(reference))
    return Card(
        COST, figure if seen else "No loss seen", f"{text} gets {scored(metric, reference)}."
    )


def cases(schema: Schema, with_errors: bool = True) -> str:
    """Return sentences that define a case, a false alarm and a miss for this target."""
    if not schema.classes:
        return ""
    if len(schema.classes) > 2:
        return "Where a score speaks of cases, it is the average over each answer as the case."
    column, answer = map(isolated, (schema.target.column, schema.classes[1]))
    errors = (
        " False alarms are the proportion of other records that the model takes for cases. Misses "
        "are the proportion of cases that it does not find."
    )
    return f"A case is a record whose “{column}” is “{answer}”." + errors * with_errors


def rebuilt(result: InversionScores) -> str:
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


def coverage(privacy: Privacy) -> list[tuple[str, str]]:
    """Return what the guarantee is about, as terms and their meanings."""
    unit = privacy.unit.capitalize()
    if privacy.unit == "one record":
        unit += ". A person with several records is protected less"
    is_summed = privacy.mechanism == "distributed"
    sent = "The regions' sum" if is_summed else "Every update that a region sends"
    return [
        ("Unit", f"{unit}."),
        (
            "Neighbours",
            f"Two tables that differ by {privacy.unit}, {privacy.neighbours}. Whatever "
            "leaves a region is about as likely with one as with the other; ε limits the gap.",
        ),
        ("δ", f"{numbers.delta(privacy.delta)}: a small chance by which that limit may slip."),
        *(("Trusted", text) for text in trusted(privacy)),
        (
            "Covered",
            f"{sent} in every round, and so every model. Regions' "
            "budgets do not add up, as each record is in one region.",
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
