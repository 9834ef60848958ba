"""Synthetic rows under shared noise, beside AIM and MST with a trusted curator.

    python -m benchmarks.synthesis DATA PEERS

`DATA` has nist/national2019.csv.xz and payroll_opm_fy2009.csv.xz. `PEERS` is a folder that keeps
the peers' rows, so that each case is run only once. Its `venv` is an environment with dpmm 0.1.9:

    python3.11 -m venv PEERS/venv && PEERS/venv/bin/pip install dpmm==0.1.9
"""

import math
import statistics
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np
from dp_accounting import get_sigma_gaussian
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.synthesis_tables import tables
from fedpriv.core.rows import Columns
from fedpriv.datasets.schema import Schema
from fedpriv.jobs.here import play
from fedpriv.jobs.respondents import Respondents
from fedpriv.jobs.synthesis.job import Synthesize
from fedpriv.jobs.synthesis.question import synthesis_question
from fedpriv.privacy.randomness import SecureStream

DELTA, REPEATS = 1e-5, 3
PEER = Path(__file__).with_name("synthesis_peer.py")
CAPS = {0.1: 60, 1: 200}  # CPU seconds, by ε


def ours(table, epsilon, target=None, stream=None, federated=True):
    """Return synthetic codes. Every column is a category, as it is for the peers."""
    closed = {"kind": "category", "other": False, "missing": False}
    sizes = zip(table.names, table.sizes, strict=True)
    features = [{"name": name, "categories": list(range(size)), **closed} for name, size in sizes]
    schema, regions = Schema.from_dict({"features": features}), {}
    for region in np.unique(table.regions) if federated else [None]:
        codes = table.codes[table.regions == region] if federated else table.codes
        values = dict(zip(table.names, codes.T.copy(), strict=True))
        regions[str(region)] = Columns(values, ("all",), np.zeros(len(codes), np.int64))
    respondents = Respondents(tuple(regions), 1 if federated else None, ())
    question = synthesis_question(schema, None, target=target)
    job = Synthesize(question, schema, respondents, 1 / get_sigma_gaussian(epsilon, DELTA))
    play(job, regions, stream or SecureStream())
    found = job.result()
    drawn = found.generator.draw(found.rows, seed=0)
    return np.column_stack([drawn.values[name] for name in table.names])


def peer(folder, name, table, generator, epsilon):
    """Return a peer's rows, its CPU time and whether that was capped."""
    source, out = (folder / "out" / f"{n}.npz" for n in (name, f"{name}-{generator}-{epsilon:g}"))
    if not out.exists():
        source.parent.mkdir(exist_ok=True)
        np.savez(source, codes=table.codes, sizes=table.sizes)
        words = [folder / "venv/bin/python", PEER, generator, epsilon, CAPS[epsilon], source, out]
        subprocess.run(list(map(str, words)), check=True)
    found = np.load(out)
    return found["codes"], float(found["cpu"]), bool(found["capped"])


def nist_score(table, synthetic, columns):
    """Return 1000 times one less the mean total variation, over all tables of so many columns."""
    distances, both = [], [np.asfortranarray(rows, np.int32) for rows in (table.codes, synthetic)]
    for group in combinations(range(len(table.sizes)), columns):
        shape = [table.sizes[at] for at in group]
        cells = (np.ravel_multi_index([rows[:, at] for at in group], shape) for rows in both)
        real, made = (np.bincount(each, minlength=math.prod(shape)) / len(each) for each in cells)
        distances.append(np.abs(real - made).sum() / 2)
    return 1000 * (1 - statistics.mean(distances))


def auc(table, rows):
    """Return the AUC on real rows of boosting that is trained on these."""
    at = table.names.index(table.target)
    model = HistGradientBoostingClassifier(early_stopping=False)
    model.fit(np.delete(rows, at, axis=1), rows[:, at] == table.positive)
    scores = model.decision_function(np.delete(table.tested, at, axis=1))
    return roc_auc_score(table.tested[:, at] == table.positive, scores)


def scores(table, rows):
    return nist_score(table, rows, 2), nist_score(table, rows, 3), auc(table, rows)


def show(name, epsilon, generator, pairs, triples, area, cpu, note=""):
    figures = f"{pairs:.1f} | {triples:.1f} | {area:.3f} | {cpu:,.1f}{note}"
    print(f"| {name} | {epsilon:g} | {generator} | {figures} |", flush=True)


def measure_ours(table, epsilon, **options):
    started = time.process_time()
    rows = ours(table, epsilon, **options)
    cpu = time.process_time() - started
    return *scores(table, rows), cpu


def main(data, peers):
    print("| Table | ε | Generator | Pairs | Triples | AUC | CPU s |\n" + "|---" * 7 + "|")
    for name, table in tables(Path(data)).items():
        print(f"| {name} | | Real rows | | | {auc(table, table.codes):.3f} | |")
        for epsilon in CAPS:
            runs = [measure_ours(table, epsilon) for _ in range(REPEATS)]
            show(name, epsilon, "fedpriv", *np.mean(runs, axis=0))
            named = measure_ours(table, epsilon, target=table.target, federated=False)
            show(name, epsilon, "fedpriv, one machine, target named", *named)
            for generator in ("light-aim", "mst"):
                rows, cpu, capped = peer(Path(peers), name, table, generator, epsilon)
                show(name, epsilon, generator, *scores(table, rows), cpu, ", capped" * capped)
            if (name, epsilon) == ("nist10", 1):  # with its defaults it may take hours elsewhere
                rows, cpu, capped = peer(Path(peers), name, table, "aim", epsilon)
                found = [math.nan] * 3 if capped else scores(table, rows)
                show(name, epsilon, "aim", *found, cpu, ", capped" * capped)


if __name__ == "__main__":
    main(*sys.argv[1:])
