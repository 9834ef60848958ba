"""`fedpriv plan`."""

import argparse
import json
import re
from typing import TYPE_CHECKING

from fedpriv.cli.arguments import add_budget, explain_leakage, parser, read_budget
from fedpriv.core.console import say, show_table
from fedpriv.core.errors import FedprivError

if TYPE_CHECKING:
    from fedpriv.privacy.risk import Risk
    from fedpriv.runs.plan import NoisePlan

_EXAMPLES = """
  fedpriv plan --sizes North=5000,South=12000 --rounds 30 --batch-size 256 --tpr 5% --fpr 1%
  fedpriv plan --sizes 5000,12000 --epsilon 1 --delta 1e-6
  fedpriv plan --sizes 7000,17000 --all-rows --leakage 0.05 mechanism=gaussian
  fedpriv plan --sizes 5000,12000 --noise 2         from the noise back to the risk

KEY=VALUE is any setting of `fedpriv run`. The printed command keeps it.
"""

_SHORTHANDS = {
    "rounds": "train.rounds",
    "batch-size": "train.batch_size",
    "delta": "mechanism.delta",
    "noise": "mechanism.noise_multiplier",
}
_MOST_DIGITS = 10


def main(argv: list[str]) -> None:
    about = "Turn a tolerated risk into each region's noise, or noise into risk. Reads no data."
    arguments = parser("plan", about, _EXAMPLES)
    arguments.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    arguments.add_argument(
        "--sizes",
        required=True,
        metavar="[NAME=]ROWS,...",
        help="each region's training rows; without names, in the order of the regions' names",
    )
    arguments.add_argument(
        "--all-rows",
        action="store_true",
        help="the sizes count all rows, of which a run holds out dataset.test_share",
    )
    for option, key in _SHORTHANDS.items():
        arguments.add_argument(f"--{option}", metavar="X", help=f"short for {key}=X")
    add_budget(arguments)
    given = arguments.parse_intermixed_args(argv)
    budget, sizes = read_budget(given), _sizes(given.sizes)
    from fedpriv.cli.config import settings_from

    settings = settings_from(_words(given))
    from fedpriv.runs.plan import plan_noise, training_rows

    if given.all_rows:
        sizes = {name: training_rows(rows, settings.dataset) for name, rows in sizes.items()}
    plan = plan_noise(settings, sizes, budget)
    if given.json:
        print(json.dumps(plan.to_dict(), indent=2))
    else:
        _show(plan, named="=" in given.sizes, all_rows=given.all_rows)


def _sizes(text: str) -> dict[str, int]:
    # A name may hold commas: an entry ends only at a comma that follows its number.
    named = "=" in text
    entries = re.findall(r"(.+?)=\s*(\d+)\s*(?:,|$)" if named else r"()(\d+)\s*(?:,|$)", text)
    rebuilt = ",".join(f"{name}={rows}" if named else rows for name, rows in entries)
    # "5,000" is one region to its writer, and would be two here.
    well_formed = "".join(rebuilt.split()) == "".join(text.split()) and all(
        rows[0] != "0" and len(rows) <= _MOST_DIGITS and not re.match(r"\s*\d+\s*,|.*=", name)
        for name, rows in entries
    )
    if not entries or not well_formed:
        raise FedprivError(
            f"Cannot read --sizes {text}.",
            "Write whole numbers above 0 without thousands separators, "
            "as 5000,12000 or as North=5000,South=12000.",
        )
    if not named:
        return {f"region {place}": int(rows) for place, (_, rows) in enumerate(entries, 1)}
    sizes = {name.strip(): int(rows) for name, rows in entries}
    if len(sizes) < len(entries):
        raise FedprivError("--sizes names a region twice.", "Give each region once.")
    return dict(sorted(sizes.items()))


def _words(given: argparse.Namespace) -> list[str]:
    words = list(given.settings)
    if any(word.rstrip(",").isdigit() for word in words):
        raise FedprivError("A number stands on its own.", "Join sizes with commas: 5000,12000.")
    for option, key in _SHORTHANDS.items():
        if (value := getattr(given, option.replace("-", "_"))) is None:
            continue
        if any(word.lstrip("+").startswith(f"{key}=") for word in words):
            raise FedprivError(f"--{option} and {key} set the same thing.", "Give one of them.")
        listed = option == "noise" and "," in value and not value.startswith("[")
        words.append(f"{key}=[{value}]" if listed else f"{key}={value}")
    return words


def _show(plan: "NoisePlan", named: bool, all_rows: bool) -> None:
    from fedpriv.core.settings.overrides import repeat_command
    from fedpriv.report.trust import shared_noise

    settings, budget = plan.settings, plan.budget
    goal = f"Least noise for {budget.describe()}" if budget.limits() else "Risk of this noise"
    batches = f"batches of {settings.train.batch_size}"
    batches = "one step each" if settings.is_full_batch else batches
    say(
        f"{goal}\n({settings.mechanism.name}, {settings.train.rounds} rounds, "
        f"{batches}, δ = {settings.mechanism.delta:g})\n"
    )
    show_table(
        ["Region", "Training rows", "Noise", "ε", "Found", "AUC", "Guessed", "Leakage"],
        [
            [
                region.plan.name,
                f"{region.plan.rows:,}",
                f"{region.plan.noise_multiplier:g}",
                *_limits(region.risk),
            ]
            for region in plan.regions
        ],
    )
    person = plan.regions[0].plan.rows_per_person
    unit = "one record" if person == 1 else f"one person of up to {person} records"
    say(f"\nThese are proven limits for any attacker, about {unit}, added or removed.")
    if colluders := plan.regions[0].plan.colluders:
        say(shared_noise(colluders, plan.epsilon_without_aggregation))
    say(f"Found: members found at {100 * budget.fpr:g}% false positives.")
    say("Guessed: right guesses on whether someone is a member, where a coin gets 50%.")
    if budget.leakage:
        say(explain_leakage(budget.leakage))
    for warning in _warnings(plan, named, all_rows):
        say(warning)
    say(f"\nTrain with:\n  {repeat_command(settings)}")


def _limits(risk: "Risk") -> list[str]:
    """Return the proven limits rounded up, so that what is shown still holds."""
    from fedpriv.report.toolkit import numbers

    return [
        "none" if risk.epsilon is None else numbers.epsilon(risk.epsilon),
        f"{numbers.rounded_up(risk.tpr, 4):.2%}",
        numbers.score_limit(risk.auc),
        numbers.percent_limit(risk.guessing_accuracy),
        f"{numbers.rounded_up(risk.leakage, 4):.4f}",
    ]


def _warnings(plan: "NoisePlan", named: bool, all_rows: bool) -> list[str]:
    from fedpriv.privacy.calibration import below_target

    settings, found = plan.settings, []
    reached = max(region.risk.of("epsilon") for region in plan.regions)
    if set(plan.budget.limits()) == {"epsilon"} and (
        notice := below_target(reached, plan.budget.epsilon)
    ):
        found.append(notice)
    if not all_rows and settings.mechanism.name == "dp_sgd" and not settings.is_full_batch:
        found.append(
            f"A simulated run holds out {settings.dataset.test_share:.0%} of each region, and "
            "fewer rows need more noise: if these sizes count all rows, add --all-rows."
        )
    if isinstance(multipliers := settings.mechanism.noise_multiplier, tuple) and not named:
        found.append(
            "A run gives the noise to the regions in the order of their names. If yours differ, "
            f"name them in --sizes, or use {max(multipliers):g} for all."
        )
    if settings.mechanism.delta * max(region.plan.rows for region in plan.regions) >= 1:
        found.append("δ is not below one in the largest region's size: lower --delta.")
    if (epsilon := plan.settings_for_own_table.mechanism.epsilon) != settings.mechanism.epsilon:
        found.append(
            f"On your own table, give mechanism.epsilon={epsilon:g} in place of the noise. What "
            "the run learns of the table's schema and sizes is then within this risk too."
        )
    return found
