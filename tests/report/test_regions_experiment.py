"""`experiment=regions` on a user's table, whose target is an amount."""

import json
from pathlib import Path

import pandas as pd
import pytest
from study.studies import staff

from fedpriv.cli.main import main


@pytest.mark.drill
def test_the_table_and_the_figure_hold_the_five_ways_of_each_region(capsys):
    table = staff(2000)
    table.loc[table["office"] == "East", "salary"] += 15_000
    table.to_csv("staff.csv", index=False)
    data = ["dataset=table", "dataset.path=staff.csv", "dataset.region=office"]
    words = [*data, "dataset.target=salary", "dataset.schema=inferred", "seed=0", "out=out"]
    assert main(["run", "experiment=regions", *words]) == 0
    assert "Of 4 regions" in capsys.readouterr().out
    found = pd.read_csv("out/tables/by_region.csv", index_col="region")
    assert list(found) == ["alone", "shared", "with_regions", "refined", "pooled"]
    east, without = found.loc["East"], json.loads(Path("out/0/summary.json").read_text())
    assert east["shared"] == without["utility"]["regions"]["East"]["rmse"] > 8000
    assert east["with_regions"] < east["shared"] / 1.5
    assert list(east[["alone", "refined", "pooled"]]) == pytest.approx([3000] * 3, rel=0.25)
    assert Path("out/figures/regions.png").stat().st_size > 10_000
