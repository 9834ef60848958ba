"""The copy of the rows that a study keeps."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from study.studies import new_study

import fedpriv


def test_a_table_holds_only_the_columns_that_it_uses():
    rows, names = 20_000, [f"c{at}" for at in range(40)]
    table = pd.DataFrame(np.random.default_rng(0).integers(10, size=(rows, 40)), columns=names)
    features = [{"name": name, "kind": "number", "min": 0, "max": 9} for name in names]
    study = fedpriv.Study.create(
        "wide", table, epsilon=8, schema={"inferred": False, "features": features}
    )
    study.table([], mean="c0", epsilon=1)  # so that no import counts
    tracemalloc.start()
    try:
        found = study.table([], mean="c39", epsilon=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found["estimate"].item() == pytest.approx(table["c39"].mean(), abs=0.05)
    assert peak < table.to_numpy(np.float64).nbytes / 2


@pytest.mark.parametrize("fault", ["a flipped bit", "cut short", "gone"])
def test_damaged_rows_are_refused_before_anything_is_spent(fault):
    study = new_study()
    path = study.path / "private" / "rows.safetensors"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content[:-100] if fault == "cut short" else content)
    if fault == "gone":
        path.unlink()
    with pytest.raises(fedpriv.FedprivError, match="missing" if fault == "gone" else "damaged"):
        study.table(["gender"], epsilon=1)
    assert study.spent == 0
