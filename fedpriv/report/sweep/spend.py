"""What a sweep's runs spend together, in words."""

from fedpriv.report.toolkit import numbers
from fedpriv.runs.sweeps.sweep import SweepSpend


def spend_words(spend: SweepSpend) -> str:
    said = ["Every run of a sweep spends budget."]
    if spend.epsilon is not None:
        said.append(
            f"The total of {numbers.several(spend.protected_runs, 'noisy run')} is "
            f"ε = {numbers.epsilon(spend.epsilon)} at δ = {spend.delta:g}, in the worst region."
        )
        if alone := spend.epsilon_without_aggregation:
            left = numbers.epsilon(alone)
            said.append(f"If the aggregation of shared noise fails, it is ε = {left}.")
    if count := spend.damaged_runs:
        said.append(f"The total is unknown, because {count} of the runs cannot be read.")
    if count := spend.unprotected_runs:
        runs = numbers.several(count, "run")
        said.append(f"The sweep as a whole has no guarantee, because it has {runs} without one.")
    if spend.adaptive:
        said.append(
            "A sweeper chose the trials, from exact scores or with differing budgets. No ε covers "
            "that choice, so none of them can be released."
        )
    return " ".join(said)
