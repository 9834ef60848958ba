"""What the commands share: the look of their help, and the options of a privacy budget."""

import argparse
import math
from typing import TYPE_CHECKING

from fedpriv.core.errors import FedprivError

if TYPE_CHECKING:
    from fedpriv.privacy.tolerance import Tolerance

_OPTIONS = {
    "tpr": "the fraction of members that an attack may find, as 0.05 or 5%%",
    "fpr": "at this fraction of false positives (default 1%%)",
    "epsilon": "the ε of the worst region",
    "leakage": "Bayesian leakage, from 0 to 0.4645",
    "auc": "a membership attack's AUC, from 0.5 to 1",
}


def parser(command: str, description: str, examples: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"fedpriv {command}",
        description=description,
        epilog=f"examples:\n{examples.strip(chr(10))}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def add_budget(arguments: argparse.ArgumentParser) -> None:
    group = arguments.add_argument_group("tolerated risk (all that you give must hold)")
    for name, purpose in _OPTIONS.items():
        group.add_argument(f"--{name}", metavar="X", help=purpose)
    arguments.add_argument("--json", action="store_true", help="print the result as JSON")


def read_budget(given: argparse.Namespace) -> "Tolerance":
    from fedpriv.privacy.tolerance import Tolerance

    texts = {name: text for name in _OPTIONS if (text := getattr(given, name)) is not None}
    return Tolerance.from_dict({name: number(name, text) for name, text in texts.items()})


def number(option: str, text: str) -> float:
    percent = text.endswith("%") and option in ("tpr", "fpr", "auc")
    try:
        value = float(text[:-1]) / 100 if percent else float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise FedprivError(f"--{option} cannot be {text}.", "Give a number such as 0.05.")
    return value


def explain_leakage(leakage: float) -> str:
    from fedpriv.privacy import leakage as scale

    return (
        f"A leakage of {leakage:g} still lets membership be guessed "
        f"{scale.gaussian_guessing_accuracy(leakage):.1%} of the time under Gaussian noise "
        f"(μ = {scale.gaussian_shift(leakage):.3g}), and up to "
        f"{scale.max_guessing_accuracy(leakage):.1%} under any mechanism; a coin gets 50%."
    )
