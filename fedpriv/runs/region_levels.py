"""How the target differs between a model's regions, from its noisy counts. It reads no record.

Each figure is a ratio of counts whose noise is known, so its interval is exact. It covers the
region's records that were trained on. With weights it has room for the sample's error too.
"""

import math
from collections.abc import Mapping

import numpy as np

from fedpriv.core.arrays import Doubles, Floats
from fedpriv.core.continuous_target import OUTPUT_LIMIT, ContinuousTarget
from fedpriv.core.result import Estimate
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.federations import normalised
from fedpriv.jobs.tables.ratios import Ratio
from fedpriv.models.explanation.result import RegionLevels
from fedpriv.queries.counts import CountsQuery
from fedpriv.queries.query import Query
from fedpriv.runs.scores import final_weights
from fedpriv.store.run import SavedRun

_COUNTING_ROUND = 1


def region_levels(run: SavedRun) -> RegionLevels:
    queries = {asked.round: asked.queries for asked in run.log().requests}  # of the last attempt
    weights = normalised(run.round(_COUNTING_ROUND).weights)
    schema = run.manifest.table_schema
    return levels_in(final_weights(run), queries[_COUNTING_ROUND], weights, schema)


def levels_in(
    model: Floats, queries: Mapping[str, Query], weights: Mapping[str, float], schema: Schema
) -> RegionLevels:
    """Return the levels that a model's counts hold.

    Args:
        model: The flat model.
        queries: What each region was asked in the counting round.
        weights: Of the regions that answered, in the round's mean.
        schema: The run's.
    """
    asked = {name: each for name, each in queries.items() if isinstance(each, CountsQuery)}
    first = next(iter(asked.values()))
    terms = first.architecture.regions
    assert terms is not None
    table = model[-len(terms.names) * terms.cells :].reshape(-1, terms.cells) / terms.weight
    stddev = math.hypot(*(own * asked[name].plan.update_stddev for name, own in weights.items()))
    # From fractions of the mean to rows. A region that did not answer has no rows in it.
    rows = np.array([asked[n].plan.rows / weights[n] if n in weights else 0 for n in terms.names])
    counts = table.astype(np.float64) * rows[:, None]
    variances = np.tile((rows[:, None] * stddev / terms.weight) ** 2, terms.cells)
    if schema.weight or first.plan.class_weights:  # each row was drawn, with its weight as chance
        variances += counts.clip(0)
    factors = np.array(first.plan.class_weights or [1.0])
    counts, variances = (
        np.vstack([each, each.sum(axis=0)]) for each in (counts / factors, variances / factors**2)
    )
    target = schema.target.continuous
    outcomes = range(terms.cells) if terms.cells > 2 else [1]
    found = [_ratios(counts, variances, cell, target) for cell in outcomes]
    return RegionLevels(
        column=terms.column,
        names=terms.names,
        measure="share" if target is None else "geometric mean" if target.log else "mean",
        levels=tuple(tuple(each[:-1]) for each in found),
        national=tuple(each[-1] for each in found),
    )


def _ratios(
    counts: Doubles, variances: Doubles, cell: int, target: ContinuousTarget | None
) -> list[Estimate | None]:
    """Return one cell's part of each line of `counts`, in the target's units if it has any."""
    own = variances[:, cell]
    ratio = Ratio(counts[:, cell], counts.sum(axis=1), own, variances.sum(axis=1), own)
    found = ratio.intervals(np.zeros(len(counts)))
    figures = np.column_stack([found.estimate, found.low, found.high])
    if target:
        figures = target.unscaled((2 * figures - 1) * OUTPUT_LIMIT)
    return [None if math.isnan(each[0]) else Estimate(*each) for each in figures.tolist()]
