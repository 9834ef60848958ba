"""What an ε under shared noise trusts, in the words that every output uses."""

from fedpriv.report.toolkit import numbers


def shared_noise(colluders: int, epsilon_without_aggregation: float | None) -> str:
    helpers = "one region helps" if colluders == 1 else f"{colluders} regions help"
    return (
        f"The regions share the noise. ε holds against the server as long as at most {helpers} "
        "it, the others add their shares, and their keys stay secret. If that fails, a region has "
        f"only its own share, and {left_alone(epsilon_without_aggregation)}."
    )


def left_alone(epsilon: float | None) -> str:
    return "no guarantee" if epsilon is None else f"ε = {numbers.epsilon(epsilon)}"
