import numpy as np
import pytest
from support import small_run

from fedpriv.core.rows import Rows
from fedpriv.jobs.federations import Federation, train_federations
from fedpriv.store import truth


@pytest.mark.parametrize("mechanism", ["dp_sgd", "gaussian", "sparse"])
def test_a_stacked_federation_equals_the_run_through_flower_and_opacus(mechanism):
    words = ("federation.weighting=size", "federation.fraction=0.6", "trainer=opacus")
    run, _ = small_run("run", f"mechanism={mechanism}", *words)
    regions = truth.load_regions(run)
    ends = np.cumsum([len(region.train) for region in regions])
    members = dict(zip(run.recipe.names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    initial, table = run.round(0).model, Rows.concat([region.train for region in regions])
    twin = Federation(run.recipe, initial, members, (run.settings.seed, run.manifest.stream_salt))
    *_, (other, same) = train_federations(
        table, [Federation(run.recipe, initial, members, ("other",)), twin]
    )
    np.testing.assert_allclose(same.after, run.round(3).model, atol=1e-5)
    assert abs(other.after - same.after).max() > 1e-3
