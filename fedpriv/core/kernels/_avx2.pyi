from collections.abc import Callable

from fedpriv.core.arrays import Doubles, Floats, Ints

def train(
    widths: Ints,
    model: Floats,
    x: Floats,
    y: Ints,
    rows: Ints,
    sizes: Ints,
    step_size: float,
    clip_norm: float | None,
    draw_noise: Callable[[], Floats | None],
    /,
) -> None:
    """Move `model` in place, one step for each of `sizes`, each on its next rows of the table.

    With a clip norm, every step calls `draw_noise` once, and adds the clipped gradients to it.
    """

def add_binned(
    bins: Ints,
    targets: Floats,
    table: Floats,
    head: Floats,
    table_sums: Doubles,
    head_sums: Doubles,
    softmax: bool,
    head_square: float,
    clip_norm: float,
    /,
) -> None:
    """Add the records' clipped gradients to the sums, as `Lookup.sums` does. See binned.h."""

def errors_along(
    firsts: Floats,
    heads: Floats,
    x: Floats,
    y: Ints,
    reach: Floats,
    means: Floats,
    variances: Floats,
    clip_norm: float,
    walk: float,
    noise: float,
    /,
) -> None:
    """Fill `means` and `variances`, as `regression.system` does in torch. path.h has more."""

def to_normal(words: Floats, /) -> None:
    """Turn random bits into standard normal draws in place, as `randomness._box_muller` does."""

def to_fine_normal(words: Ints, draws: Floats, /) -> None:
    """Fill `draws` from as many random words, as `randomness._box_muller_in_doubles` does."""

def allow_avx512(allowed: bool, /) -> bool:
    """Return whether products use it from now on. They do by default, with the same results."""
