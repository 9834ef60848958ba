"""Rebuild one region's rows from all pairs and triples of ten columns of NIST's census excerpt.

    python -m benchmarks.study_attacks national2019.csv [REGIONS]

The file is the Diverse Communities Data Excerpt of the American Community Survey, from NIST's
SDNist. The regions are taken evenly from the smallest to the largest.
"""

import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import fedpriv
from fedpriv.study.folder import StudyFolder
from fedpriv.study.measures.dispatch import attack_study

COLUMNS = "SEX MSP RAC1P OWN_RENT PINCP_DECILE EDU AGEP HOUSING_TYPE DVET DEYE"


def main(file: str, regions: str = "5") -> None:
    names = COLUMNS.split()
    people = pd.read_csv(file, dtype=str, usecols=[*names, "PUMA"])
    people["AGEP"] = (people["AGEP"].astype(int) // 5).astype(str)
    people[names] = "code " + people[names]
    plain = {"kind": "category", "other": False, "missing": False}
    features = [{"name": n, "categories": sorted(set(people[n])), **plain} for n in names]
    sizes = people["PUMA"].value_counts(ascending=True)
    schema = {"inferred": False, "region": {"column": "PUMA"}, "sizes": sizes.to_dict()}
    tables = [*combinations(names, 2), *combinations(names, 3)]
    print("rows, unique; rebuilt: exact, under 5 hidden, ε = 1, ε = 1 if left out, guessing")
    for region in sizes.index[np.linspace(0, len(sizes) - 1, int(regions)).astype(int)]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "study"
            declared = schema | {"features": features}
            study = fedpriv.Study.create(folder, people, epsilon=1, schema=declared)
            study.tables(tables, where={"PUMA": region}, epsilon=1)
            found = attack_study(StudyFolder.open(folder), ["rebuilding"]).rebuilding
        noisy, hiding, exact = found.found.values()
        shares = exact.unique, hiding.unique, noisy.unique, noisy.chance, found.guessing.unique
        print(found.sought_rows, found.unique_rows, *(f"{each:.3f}" for each in shares), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
