"""`fedpriv select`."""

import json
import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from fedpriv.cli.arguments import add_budget, explain_leakage, number, parser, read_budget
from fedpriv.core.console import say, show_table
from fedpriv.core.errors import FedprivError
from fedpriv.core.metrics import METRICS

if TYPE_CHECKING:
    from fedpriv.core.files import Json
    from fedpriv.runs.sweeps.protections import UtilityLoss
    from fedpriv.runs.sweeps.select import Candidate, Decision, Reading
    from fedpriv.runs.sweeps.sweep import Sweep

_EXAMPLES = """
  fedpriv select runs/frontier --observer server --leakage 0.05
  fedpriv select runs/frontier --epsilon 1
  fedpriv select runs/frontier --observer region --tpr 5% --fpr 1%
  fedpriv select runs/frontier --observer region --auc 0.55 --measured

observers:
  model             receives the final model
  region            takes part: sees every global model, and its own updates
  server            sees all that reaches the server
  malicious_server  also chooses the weights that it sends
"""

_HEADINGS = {"epsilon": "ε", "leakage": "Leakage", "tpr": "Found", "auc": "AUC"}


def main(argv: list[str]) -> None:
    about = "Name the run of a sweep that scores best within a privacy budget."
    arguments = parser("select", about, _EXAMPLES)
    arguments.add_argument("sweep", type=Path, metavar="SWEEP")
    arguments.add_argument(
        "--observer",
        choices=["model", "region", "server", "malicious_server"],
        help="default: all of them",
    )
    arguments.add_argument(
        "--measured", action="store_true", help="where nothing proves the budget, trust the attacks"
    )
    arguments.add_argument("--delta", metavar="X", help="of --epsilon (default: the sweep's)")
    arguments.add_argument("--metric", choices=list(METRICS), help="default: the sweep's own")
    add_budget(arguments)
    given = arguments.parse_args(argv)
    budget = read_budget(given)
    from fedpriv.core.progress import notify
    from fedpriv.runs.sweeps.select import Question, decide, save_selection
    from fedpriv.runs.sweeps.sweep import Sweep

    delta = None if given.delta is None else number("delta", given.delta)
    asked = {key: getattr(given, key) for key in ("observer", "measured", "metric")}
    question = Question.from_dict({"budget": budget, "delta": delta, **asked})
    sweep = Sweep.open(given.sweep)
    decision = decide(sweep, question)
    if given.json:
        print(json.dumps(_as_json(sweep, decision), indent=2))
    else:
        _show(sweep, decision)
    try:
        save_selection(sweep, decision.selection)
    except FedprivError as error:
        notify(f"The report will not mark this choice. {error.cause}")
    if decision.chosen is None:
        raise _nothing_qualifies(decision)


def _show(sweep: "Sweep", decision: "Decision") -> None:
    from fedpriv.report.sweep.spend import spend_words

    budget = decision.question.budget
    say(f"Budget: {decision.question.describe()}.")
    if budget.leakage:
        say(explain_leakage(budget.leakage))
    say("")
    metric = decision.candidates[0].protection.metric
    measures = [_HEADINGS[name] for name in budget.limits()]
    rows = [
        [
            each.protection.label,
            format(each.protection.mean_score, ".2%" if metric == "accuracy" else ",.5g"),
            _loss(each.protection.loss, metric),
            *(_reading(name, reading) for name, reading in each.readings.items()),
            _verdict(each, decision),
        ]
        for each in decision.candidates
    ]
    loss = "Loss in points" if metric == "accuracy" else "Loss"
    show_table(["Protection", METRICS[metric].title, loss, *measures, ""], rows)
    say("")
    if decision.chosen:
        first = decision.chosen.protection.finished[0]
        say(f"Selected: {decision.chosen.protection.label}, in {first.run.path}. Repeat it with:")
        say(f"  {first.summary.command}\n")
    for note in _notes(sweep, decision):
        say(note)
    say(spend_words(sweep.spend()))
    if decision.chosen:
        say(f"`fedpriv report {shlex.quote(str(sweep.path))}` marks the choice.")


def _loss(loss: "UtilityLoss | None", metric: str) -> str:
    if loss is None:
        return "unknown"
    scale, style = (100, "z.2f") if metric == "accuracy" else (1, "z,.4g")
    margin = f" ± {scale * (loss.interval[1] - loss.mean):{style}}" if loss.interval else ""
    return f"{scale * loss.mean:{style}}{margin}"


def _reading(measure: str, reading: "Reading") -> str:
    if reading.grounds in ("trivial", "not tested"):
        return "no guarantee" if reading.grounds == "trivial" else "not tested"
    from fedpriv.report.toolkit.numbers import rounded_up

    limit = rounded_up(reading.value, 4) if math.isfinite(reading.value) else reading.value
    value = f"{limit:.2%}" if measure == "tpr" else f"{limit:.10g}"
    return value if reading.grounds == "proven" else f"{value} {reading.grounds}"


def _verdict(candidate: "Candidate", decision: "Decision") -> str:
    if candidate.protection.refuted:
        return "refuted"
    return "selected" if candidate is decision.chosen else "within" if candidate.qualifies else ""


def _notes(sweep: "Sweep", decision: "Decision") -> list[str]:
    """What the reader must know before acting on the choice."""
    from fedpriv.report.trust import shared_noise
    from fedpriv.runs.bounds import BASES

    found, notes = [each.protection for each in decision.candidates], []
    if unfinished := len(sweep.jobs) - sum(len(each.jobs) for each in found):
        notes.append(f"{unfinished} of {len(sweep.jobs)} jobs did not finish, and are left out.")
    if not all(each.loss for each in found):
        notes.append(
            f"The runs are ranked by {found[0].metric}. To see what each protection loses, also "
            "run mechanism=none on the same seeds."
        )
    elif not all(each.loss and each.loss.interval for each in found):
        notes.append("A loss from one seed has no interval: sweep over seed=0,1,2 as well.")
    if any(each.refuted for each in found):
        notes.append(
            "Refuted: on at least one seed, an audit or an attack contradicted the guarantee. "
            "Its figures here, and the sweep's total ε, are only what was claimed."
        )
    if decision.chosen is None:
        return notes
    if level := [each.protection.label for each in decision.level_with]:
        notes.append(f"These seeds cannot tell its score from that of: {'; '.join(level)}.")
    grounds = {reading.grounds for reading in decision.chosen.readings.values()}
    if "assumed" in grounds:
        notes.append(f"{BASES['assumed']} It does not hold for a region, or for the final model.")
    if "measured" in grounds:
        notes.append("This rests on the attacks that were tried. A better one may find more.")
        if decision.question.observer is None and not decision.chosen.protection.was_trapped:
            notes.append("No malicious server was tried, so this says nothing about one.")
        if decision.question.budget.leakage is not None:
            notes.append("Measured leakage covers only the rounds that leakage.rounds replayed.")
    privacy = decision.chosen.protection.summaries[0].privacy
    caveats = privacy.caveats
    if privacy.colluders:
        alone = decision.chosen.protection.epsilon_without_aggregation
        notes.append(shared_noise(privacy.colluders, alone))
    notes += [
        caveats[key] for key in ("inferred_schema", "large_delta", "seeded_noise") if key in caveats
    ]
    if decision.is_covered:
        return [*notes, "The scores come from noisy counts, so the sweep's ε covers the choice."]
    return [*notes, "The choice reads figures without noise, so the job cannot be released."]


def _nothing_qualifies(decision: "Decision") -> FedprivError:
    budget = decision.question.budget
    cause = f"No run qualifies: none keeps to {decision.question.describe()}."
    bounded = [
        (reading.value, each.protection.label, name)
        for each in decision.candidates
        for name, reading in list(each.readings.items())[:1]
        if reading.grounds not in ("trivial", "not tested") and not each.protection.refuted
    ]
    if len(budget.limits()) == 1 and bounded and math.isfinite((least := min(bounded))[0]):
        cause += f" The closest is {least[1]}, with {budget.phrase(least[2], least[0])}."
    return FedprivError(cause, "Allow more, or sweep with the noise that `fedpriv plan` gives.")


def _as_json(sweep: "Sweep", decision: "Decision") -> "Json":
    def describe(candidate: "Candidate") -> "Json":
        each = candidate.protection
        alone = each.epsilon_without_aggregation
        return {
            "label": each.label,
            "jobs": [job.number for job in each.jobs],
            "command": each.summaries[0].command,
            "accuracy": each.accuracy.value if each.accuracy else None,
            "metric": each.metric,
            "score": each.mean_score,
            "utility_loss": vars(each.loss) if each.loss else None,
            "bytes_per_round": each.bytes_per_round,
            "seconds_per_round": each.seconds_per_round,
            "risk": {
                name: {"value": r.value if math.isfinite(r.value) else None, "grounds": r.grounds}
                for name, r in candidate.readings.items()
            },
            "epsilon_without_aggregation": alone if alone != math.inf else None,
            "refuted": each.refuted,
            "qualifies": candidate.qualifies,
        }

    return {
        **decision.selection.to_dict(),
        "selected": describe(decision.chosen) if decision.chosen else None,
        "candidates": [describe(each) for each in decision.candidates],
        "notes": _notes(sweep, decision),
        "spend": sweep.spend().to_dict(),
    }
