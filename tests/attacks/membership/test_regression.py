import numpy as np
import pytest
import torch
from support import REPOSITORY, small_run

from fedpriv.attacks.membership.interface import Examples, Release
from fedpriv.attacks.membership.regression.solver import solve
from fedpriv.attacks.membership.regression.system import System
from fedpriv.attacks.membership.update_cosine import cosines
from fedpriv.core.recipe import Architecture
from fedpriv.models.dense.reference import to_module
from fedpriv.models.registry import model_for
from fedpriv.runs.measures import membership

SURVEY = REPOSITORY.parent / "shared/data/opinion_ces2015.csv.xz"
SMALL = (
    *("dataset=adult", "dataset.regions=3", "dataset.rows=900", "baselines=false"),
    *("model.hidden=[32]", "train.rounds=8", "train.batch_size=32", "train.learning_rate=0.05"),
)


def test_with_two_classes_the_last_layers_gradient_follows_from_the_firsts():
    architecture, random = Architecture(inputs=5, hidden=(7,), classes=2), np.random.default_rng(0)
    module = to_module(architecture, random.normal(size=architecture.size).astype(np.float32))
    x, y = torch.tensor(random.normal(size=(30, 5))).float(), torch.arange(30) % 2
    torch.nn.functional.cross_entropy(module(x), y).backward()
    first, _, last = module
    from_first = (first.weight * first.weight.grad).sum(dim=1) + first.bias * first.bias.grad
    torch.testing.assert_close(last.weight.grad[1] * (last.weight[1] - last.weight[0]), from_first)


def regression(run, **settings):
    asked = run.settings.replace(membership=settings)
    ((_, results),) = membership.measure_membership(run, asked, ["update_regression"])
    return results[0].to_dict() | {"observers": {each.observer: each.to_dict() for each in results}}


@pytest.mark.parametrize("hidden", [(), (5,), (5, 4)])
def test_cosines_agree_with_autograd(hidden):
    generator, architecture = (
        np.random.default_rng(0),
        Architecture(inputs=6, hidden=hidden, classes=3),
    )
    model, update = (model_for(architecture).initial_weights(generator) for _ in range(2))
    x, y = generator.standard_normal((9, 6), np.float32), generator.integers(3, size=9)
    found = cosines(architecture, Release(1, model, update, {}), Examples(x, y, y * 0))
    module = to_module(architecture, model)
    for row, label, cosine in zip(torch.tensor(x), torch.tensor(y), found, strict=True):
        loss = torch.nn.functional.cross_entropy(module(row), label)
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, module.parameters())])
        expected = torch.cosine_similarity(-gradient, torch.tensor(update), dim=0)
        assert float(cosine) == pytest.approx(float(expected), abs=1e-5)


def test_under_noise_the_solver_gives_the_textbook_ridge_solution():
    torch.manual_seed(0)
    errors, inputs, noise = torch.randn(40, 6), torch.randn(40, 5), torch.tensor([30.0, 200.0])
    design = (errors[:, :, None] * inputs[:, None]).flatten(1).T.double()
    spread = noise.repeat_interleave(15).sqrt().double()
    target = design @ (torch.rand(40) < 0.7).double() + spread * torch.randn(30)
    system = System(
        *(errors.clone(), inputs, target.view(6, 5).float(), None, torch.ones(40)),
        *(torch.full((40,), 0.7), 0.0, torch.zeros(2, 3), torch.zeros(2), noise),
    )
    design, target = design / spread[:, None], target / spread
    normal = design.T @ design + torch.eye(40) / 0.21
    expected = 0.7 + torch.linalg.solve(normal, design.T @ (target - 0.7 * design.sum(dim=1)))
    torch.testing.assert_close(solve(system, 50).weights[0], expected.float(), atol=5e-3, rtol=0)


@pytest.mark.quick_cases(0, 2, 4)
@pytest.mark.parametrize(
    ("words", "least"),
    [
        (("mechanism=none",), 0.99),
        (("mechanism=none", "aggregation=secure"), 0.95),
        (("mechanism=none", "model.hidden=[32,16]", "train.local_steps=5"), 0.9),
        (("mechanism=none", "federation.fraction=0.67", "federation.weighting=size"), 0.99),
        (("mechanism=sparse",), 0.85),
        (("mechanism=dp_sgd", "mechanism.noise_multiplier=0.01"), 0.95),
        (("mechanism=gaussian", "mechanism.noise_multiplier=0.005"), 0.8),
    ],
)
def test_the_server_finds_the_members_where_little_protects_them(tmp_path, words, least):
    run, _ = small_run(tmp_path / "run", *SMALL, *words)
    assert regression(run, observers=["server"])["auc"] > least


def test_a_shorter_list_weakens_the_attack_and_does_not_stop_it(tmp_path):
    run, _ = small_run(tmp_path / "run", *SMALL, "mechanism=none")
    whole, half = (regression(run, observers=["server"], known_share=s) for s in (1.0, 0.5))
    assert half["members"] == whole["members"] // 2
    assert 0.75 < half["auc"] < whole["auc"]


def test_identical_records_share_a_score_and_are_counted(tmp_path):
    run, _ = small_run(tmp_path / "run", "dataset=wages", "mechanism=none", "baselines=false")
    result = regression(run, observers=["server"])
    assert result["ties"]["identical_share"] >= result["ties"]["tied_share"] > 0.01
    assert result["auc"] <= result["ties"]["auc_ceiling"] < 1


@pytest.mark.drill
@pytest.mark.skipif(not SURVEY.exists(), reason="needs the 2015 survey file")
@pytest.mark.parametrize(
    ("words", "known_share", "low", "high"),
    [
        (("mechanism=none", "train.learning_rate=0.01"), 1.0, 0.97, 1),
        (("mechanism=none", "train.learning_rate=0.01"), 0.5, 0.96, 0.975),
        (("mechanism=none", "train.learning_rate=0.1"), 1.0, 0.9, 1),
        (("mechanism.epsilon=0.1",), 1.0, 0.47, 0.53),
    ],
)
def test_strength_on_a_real_survey(tmp_path, words, known_share, low, high):
    table = ("dataset=table", f"dataset.path={SURVEY}", "dataset.rows=null", "baselines=false")
    columns = ("dataset.target=approves_president", "dataset.region=region")
    columns += ("dataset.schema=inferred", "randomness=seeded")
    training = ("model.hidden=[64]", "train.batch_size=64", "train.rounds=30")
    run, _ = small_run(tmp_path / "run", *table, *columns, *training, *words)
    assert low <= regression(run, observers=["server"], known_share=known_share)["auc"] <= high
