"""From a sweep's words, and an experiment's lines, to the words of each job."""

import itertools
import math
import shlex
from collections.abc import Sequence
from decimal import Decimal

from hydra.core.override_parser.types import RangeSweep, ValueType

from fedpriv.cli.config import key_of, normalised, parse
from fedpriv.core.errors import FedprivError
from fedpriv.core.settings.limits import MOST_JOBS

_SETS_NOISE = {"mechanism.noise_multiplier", "mechanism.epsilon"}
_NEEDS_NOISE = {*_SETS_NOISE, "mechanism.clip_norm"}
_NOISELESS = {"mechanism=none", "mechanism=sparse"}


def expand(words: Sequence[str], experiment_lines: Sequence[str]) -> list[list[str]]:
    """Each line of an experiment is a sweep of its own. The user's words replace a line's."""
    chosen = {key_of(word) for word in words}
    replaced = chosen | _SETS_NOISE if chosen & _SETS_NOISE else chosen
    jobs: list[tuple[str, ...]] = []
    for line in experiment_lines:
        fixed = [
            w for w in normalised(shlex.split(line), sweeping=True) if key_of(w) not in replaced
        ]
        # A line without noise stays without, when the user changes the noise of the others.
        unwanted = _NEEDS_NOISE if _NOISELESS.intersection(fixed) else set()
        merged = fixed + [word for word in words if key_of(word) not in unwanted]
        if len(jobs) + math.prod(map(_count, merged)) > MOST_JOBS:
            raise FedprivError(
                f"The sweep would have more than {MOST_JOBS:,} jobs, which is the limit.",
                "Sweep over fewer values.",
            )
        jobs += itertools.product(*map(_choices, merged))
    return [list(job) for job in dict.fromkeys(jobs)]


def _count(word: str) -> int:
    """Return how many values a word gives, without listing a range."""
    if not isinstance(span := parse(word).value(), RangeSweep):
        return len(_choices(word))
    start, stop, step = (Decimal(str(end)) for end in (span.start, span.stop, span.step))
    if not (step and all(end.is_finite() for end in (start, stop, step))):
        raise FedprivError(f"Cannot sweep over {word}.", "Use finite numbers, and a step above 0.")
    if (count := math.ceil((stop - start) / step)) < 1:
        raise FedprivError(f"{word} gives no value.", "Write range(START,STOP,STEP).")
    return count


def _choices(word: str) -> list[str]:
    override = parse(word)
    if not override.is_sweep_override():
        return [word]
    if override.value_type in (ValueType.INTERVAL_SWEEP, ValueType.GLOB_CHOICE_SWEEP):
        raise FedprivError(f"Cannot sweep over {word}.", "List the values, or use range(A,B,STEP).")
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
