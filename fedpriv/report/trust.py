"""Whom an ε trusts, in the words that every output uses."""

from fedpriv.report.toolkit import numbers

CURATOR = (
    "This machine holds all the rows, so it is a trusted curator: ε protects against whoever reads "
    "the answers, and not against whoever can open the study's folder."
)


def shared_noise(colluders: int, epsilon_without_aggregation: float | None) -> str:
    helpers = "one region colludes" if colluders == 1 else f"{colluders} regions collude"
    return (
        f"The regions share the noise. ε holds against the server as long as at most {helpers} "
        "with it, the others add their shares, and their keys stay secret. If that fails, a region "
        f"has only its own share, and {left_alone(epsilon_without_aggregation)}."
    )


def left_alone(epsilon: float | None) -> str:
    return "no guarantee" if epsilon is None else f"ε = {numbers.epsilon(epsilon)}"
