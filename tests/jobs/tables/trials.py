"""How often intervals hold the truth, which pandas works out without any of the job's code."""

import numpy as np
import pandas as pd
from jobs.tables.staff import CAP, MU, some, staff, tables

STATISTICS = {
    "count": {},
    "share": {"share": True},
    "total": {"total": "salary"},
    "mean": {"mean": "hours"},
    "skewed mean": {"mean": "salary"},
    "median": {"median": "hours"},
    "skewed median": {"median": "salary"},
    "90th percentile": {"quantile": ("salary", 0.9)},
}
BY = ["office", "gender", "grade"]  # 32 cells, from 0.2% to 9% of the rows
POPULATION = 400_000


def truth(rows, by, options):
    """Return each cell's figure with no noise and no weights, or NaN if it has none."""
    frame = pd.DataFrame({**rows.values, "office": rows.region})
    frame["salary"] = frame["salary"].clip(0, 500_000)
    cells = pd.MultiIndex.from_product([range(2 if name == "gender" else 4) for name in by])
    groups = frame.groupby(by)

    def of_cells(found, empty=np.nan):
        return found.reindex(cells if len(by) > 1 else cells.levels[0], fill_value=empty)

    if name := options.get("total"):
        return of_cells(groups[name].sum(), 0).to_numpy()
    if name := options.get("mean"):
        return of_cells(groups[name].mean()).to_numpy()
    name, level = options.get("quantile", (options.get("median"), 0.5))
    if name:
        return of_cells(groups[name].quantile(level)).to_numpy()
    counts = of_cells(groups.size(), 0).to_numpy().reshape(-1, len(cells.levels[-1]))
    return (counts / counts.sum(axis=1, keepdims=True) if options else counts).ravel()


def _held(figures, true):
    """Return (holds the truth, is lost) for each cell that has a true figure."""
    holds = (np.array(figures.low) <= true) & (true <= np.array(figures.high))
    return np.column_stack([holds, figures.lost])[~np.isnan(true)]


def of_records(options, people, trials, person=1, mu=MU, by=BY, first_seed=0):
    """Every trial has new records and new noise. The truth is that of its records."""
    found = []
    for seed in range(first_seed, first_seed + trials):
        rows = staff(people, seed, person)
        (figures,) = tables(rows, [by], seed, mu=mu, rows_per_person=person, **options)
        found.append(_held(figures, truth(rows, by, options)))
    return np.concatenate(found)


def of_population(options, people, trials, person=1, mu=MU, by=BY, first_seed=0):
    """Every trial samples people with a chance of 1 over their weight, and has new noise.

    A population large enough for that is one in which each of these people stands many times.
    """
    everyone = staff(POPULATION, first_seed, person, weights=True)
    owner = np.arange(POPULATION) if everyone.person is None else everyone.person
    weights = np.zeros(POPULATION)
    weights[owner] = CAP * everyone.weight
    everyone.weight[:] = weights[owner] / CAP
    copies = people / np.sum(1 / weights)
    true = truth(everyone, by, options) * (copies if not options or "total" in options else 1)
    first_row = np.searchsorted(owner, np.arange(POPULATION + 1))
    chances, found = np.cumsum(1 / weights), []
    for seed in range(first_seed, first_seed + trials):
        random = np.random.default_rng(seed)
        drawn = np.searchsorted(chances, chances[-1] * random.random(random.poisson(people)))
        lengths = first_row[drawn + 1] - first_row[drawn]
        of_row = np.repeat(np.arange(len(drawn)), lengths)
        within = np.arange(len(of_row)) - (np.cumsum(lengths) - lengths)[of_row]
        rows = some(everyone, first_row[drawn][of_row] + within)
        if rows.person is not None:
            rows.person[:] = of_row
        (figures,) = tables(rows, [by], seed, mu=mu, rows_per_person=person, **options)
        found.append(_held(figures, true))
    return np.concatenate(found)
