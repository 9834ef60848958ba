"""Tables under shared noise, beside OpenDP with a trusted curator; and how their cost grows.

The error of a count does not depend on the rows, so these are invented. Their ten columns have as
many values as NIST's demographic ones. Both sides draw their noise with OpenDP's exact sampler.
"""

import math
import statistics
import time
import tracemalloc
from functools import partial
from itertools import combinations

import numpy as np
import opendp.prelude as dp
import pandas as pd
from dp_accounting import get_sigma_gaussian

from benchmarks.harness import timed
from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.tables.job import Tables
from fedpriv.jobs.tables.question import table_question
from fedpriv.privacy.randomness import SecureStream
from fedpriv.store.rounds import SavedRound

EPSILON, DELTA = 1.0, 1e-5
MU = 1 / get_sigma_gaussian(EPSILON, DELTA)
SIZES = dict(zip("abcdefghij", (2, 7, 9, 3, 11, 13, 20, 3, 7, 2), strict=True))
ROWS = 28_000
# The tables, and how often they are asked so that the error is known to about half a percent.
WORKLOADS = {"One table": ([("f", "g")], 80), "All 45 pairs": (list(combinations(SIZES, 2)), 8)}


def invented(sizes, rows, weights=False):
    """Return a schema, and one region's rows."""
    random = np.random.default_rng(rows)
    closed = {"kind": "category", "other": False, "missing": False}
    features = [{"name": n, "categories": list(range(size)), **closed} for n, size in sizes.items()]
    features.append({"name": "pay", "kind": "number", "min": 0, "max": 1e6, "scale": "log"})
    weight = {"column": "weight", "max": 100} if weights else None
    values = {name: random.integers(size, size=rows) for name, size in sizes.items()}
    values["pay"] = random.lognormal(10, 0.7, rows)
    drawn = random.random(rows, np.float32) if weights else None
    held = Columns(values, ("all",), np.zeros(rows, np.int64), weight=drawn)
    return Schema.from_dict({"features": features, "weight": weight}), held


def divided(rows, regions):
    return {
        str(at): Columns(
            {name: column[at::regions] for name, column in rows.values.items()},
            rows.regions,
            rows.region[at::regions],
        )
        for at in range(regions)
    }


def ours(schema, regions, by, **options):
    """Play the job's rounds in this process, without messages or masks. Return the estimates."""
    respondents = Respondents(tuple(regions), 1 if len(regions) > 1 else None, ())
    job, number = Tables(table_question(schema, by, None, **options), schema, respondents, MU), 0
    while asked := job.next_round():
        query, number = next(iter(asked.queries.values())), number + 1
        total = sum(query.answer(None, rows, SecureStream(), None) for rows in regions.values())
        mean = query.mean_of_shares(total, len(regions)) if query.is_share else total
        weights = dict.fromkeys(regions, 1 / len(regions))
        job.take(SavedRound(number, weights=weights, mean=mean, queries=asked.queries))
    return np.concatenate([table.estimate for table in job.result()])


def cells_of(rows, pair):
    return rows.values[pair[0]] * SIZES[pair[1]] + rows.values[pair[1]]


def counter(pair, scale):
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.symmetric_distance()
    cells = list(range(SIZES[pair[0]] * SIZES[pair[1]]))
    counts = dp.t.make_count_by_categories(*space, cells, False, MO=dp.L2Distance[int])
    return counts >> dp.m.then_gaussian(scale)


def opendp_scale(by):
    """Return the noise at which OpenDP's own accounting gives ε for all the tables."""

    def together(scale):
        composed = dp.c.make_composition([counter(by[0], scale)] * len(by))
        return dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(composed), DELTA)

    return dp.binary_search_param(together, 1, (EPSILON, DELTA), bounds=(1.0, 100.0))


def opendp(rows, by, scale):
    return np.concatenate([counter(pair, scale)(cells_of(rows, pair)) for pair in by])


def beside_opendp():
    schema, rows = invented(SIZES, ROWS)
    print("\n| Tables | | Error of a cell | Against OpenDP | CPU ms |\n|---|---|---|---|---|")
    for title, (by, repeats) in WORKLOADS.items():
        exact = np.concatenate([np.bincount(cells_of(rows, pair)) for pair in by])
        contenders = {"OpenDP": partial(opendp, rows, by, opendp_scale(by))}
        contenders |= {f"{n} regions": partial(ours, schema, divided(rows, n), by) for n in (7, 70)}
        squares, seconds = ({name: [] for name in contenders} for _ in range(2))
        for _ in range(repeats):
            for name, release in contenders.items():
                started = time.process_time()
                squares[name].append(np.mean((release() - exact) ** 2))
                seconds[name].append(time.process_time() - started)
        errors = {name: math.sqrt(np.mean(found)) for name, found in squares.items()}
        for name, error in errors.items():
            ratio, cpu = error / errors["OpenDP"], 1000 * statistics.median(seconds[name])
            print(f"| {title} | {name} | {error:.2f} | {ratio:.2f}× | {cpu:,.0f} |", flush=True)


def many_rows():
    """Time and memory for ten million rows that are already read, beside pandas' grouping."""
    schema, rows = invented({"f": 13, "g": 20}, 10_000_000, weights=True)
    groups = partial(pd.DataFrame(rows.values, copy=False).groupby, ["f", "g"])
    questions = {
        "Counts": ({"weighted": False}, lambda: groups().size()),
        "Means": ({"weighted": False, "mean": "pay"}, lambda: groups()["pay"].mean()),
        "Medians": ({"weighted": False, "median": "pay"}, lambda: groups()["pay"].median()),
        "Weighted shares": ({"share": True}, lambda: groups().size()),
        "Weighted medians": ({"median": "pay"}, lambda: groups()["pay"].median()),
    }
    print("\n| | CPU s | pandas, unweighted | Added MB |\n|---|---|---|---|")
    for title, (options, in_pandas) in questions.items():
        work = partial(ours, schema, {"all": rows}, [("f", "g")], **options)
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"| {title} | {timed(work).cpu:.2f} | {timed(in_pandas).cpu:.2f} | {peak:.0f} |")


def many_cells():
    print("\n| Cells | CPU s |\n|---|---|")
    for size in (20, 200, 2000):
        schema, rows = invented({"f": 100, "g": size}, ROWS)
        work = partial(ours, schema, {"all": rows}, [("f", "g")])
        print(f"| {100 * size:,} | {min(timed(work).cpu for _ in range(3)):.3f} |")


if __name__ == "__main__":
    dp.enable_features("contrib")
    beside_opendp()
    many_rows()
    many_cells()
