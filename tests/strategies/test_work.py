"""One rule gives every honest region's steps, and no other amount of training."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies.aggregation.network import Network, new_run

from fedpriv.core.errors import RunStopped
from fedpriv.core.settings.run import Settings
from fedpriv.core.settings.training import TrainSettings
from fedpriv.jobs.planning import region_plans
from fedpriv.queries.updates import LocalWork
from fedpriv.store.run import SavedRun


@settings(max_examples=60)
@given(
    sizes=st.lists(st.integers(1, 3000), min_size=1, max_size=5),
    batch_size=st.integers(1, 4000),
    amount=st.sampled_from([{"local_epochs": 1}, {"local_epochs": 3}, {"local_steps": 7}]),
)
def test_the_rule_gives_each_planned_region_and_not_one_step_more(sizes, batch_size, amount):
    asked = Settings(train=TrainSettings(batch_size=batch_size, **amount))
    plans = region_plans(asked, {str(at): rows for at, rows in enumerate(sizes)})
    rule = LocalWork.common_to(plans)
    assert all(map(rule.gives, plans))
    assert not any(rule.gives(plan.replace(steps=plan.steps + 1)) for plan in plans)


@pytest.mark.parametrize("aggregation", ["secure", "pinned"])
def test_masks_do_not_cancel_if_one_region_is_asked_for_more_steps(aggregation):
    run = new_run(aggregation)
    first, *others = run.recipe.regions
    recipe = run.recipe.replace(regions=[first.replace(steps=40), *others])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunStopped, match="do not cancel"):
        hostile = SavedRun(run.path, run.manifest.replace(recipe=recipe))
        patch.setattr(SavedRun, "open", lambda path: hostile)
        Network().train(hostile)
