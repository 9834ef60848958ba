"""Learn what members look like from shadow models, on records that the target never saw.

Shokri et al., "Membership Inference Attacks Against Machine Learning Models".
"""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks import CannotAttack
from fedpriv.attacks.membership.interface import Attacker, Examples, Guesses, final_model
from fedpriv.attacks.membership.references import Shadows
from fedpriv.attacks.membership.result import AttackDetails
from fedpriv.core.arrays import Bools, Floats
from fedpriv.core.recipe import Architecture
from fedpriv.core.view import View
from fedpriv.models.dense.network import forward, layers
from fedpriv.models.model import Model
from fedpriv.models.registry import model_for
from fedpriv.privacy.randomness import seeded_generator

_TRAIN_FRACTION = 0.7
_WORK, _MOST_SHADOWS = 1.5e10, 8
_CLASS_FLAGS = 16
_HIDDEN, _STEPS, _BATCH, _RATE = 64, 400, 256, 0.2


def attack(view: View, attacker: Attacker) -> Guesses:
    model, population = model_for(view.recipe.architecture), attacker.population
    if len(population) < 4:
        raise CannotAttack("Too few records are left over to train shadow models on.")
    fractions = np.full(len(view.recipe.regions), _TRAIN_FRACTION)
    shadows = Shadows("shadow", view, attacker, population, fractions, _WORK, _MOST_SHADOWS)
    (last,) = deque(shadows.train(slice(None)), maxlen=1)
    examples = np.concatenate([_features(model, seen.after, population) for seen in last])
    centre, spread = examples.mean(axis=0), examples.std(axis=0) + 1e-3
    inside = shadows.inside.ravel()
    network = _fit((examples - centre) / spread, inside, attacker.settings.noise_factor)
    asked = (_features(model, final_model(view), attacker.candidates) - centre) / spread
    outputs = forward(network, torch.from_numpy(asked))[-1].double()
    details = AttackDetails(shadows=shadows.count, shadow_records=len(population))
    return Guesses((outputs[:, 1] - outputs[:, 0]).numpy(), threshold=0.0, details=details)


def _features(model: Model, weights: Floats, records: Examples) -> Floats:
    """Return the model's answer and the true class: all that the attack network is shown."""
    task, outputs = model.task, model.outputs(weights, records.x)
    probabilities = np.nan_to_num(task.probabilities(outputs))
    confidence = np.arcsinh(task.confidence(outputs, records.y))
    if not task.has_classes:
        columns = confidence, task.residuals(outputs, records.y), task.values(records.y)
        return np.nan_to_num(np.column_stack(columns), posinf=0, neginf=0).astype(np.float32)
    own = probabilities[np.arange(len(records)), records.y]
    flags = records.y[:, None] == np.arange(min(task.width, _CLASS_FLAGS))
    largest = np.sort(probabilities, axis=1)[:, -3:]
    correct = task.predict(probabilities) == records.y
    return np.column_stack([confidence, own, correct, largest, flags]).astype(np.float32)


def _fit(examples: Floats, inside: Bools, noise_factor: float) -> list[tuple[Tensor, Tensor]]:
    """Return two dense layers, trained on balanced batches with Gaussian noise on the inputs."""
    generator = seeded_generator("attack network")
    shape = Architecture(inputs=examples.shape[1], hidden=(_HIDDEN,), classes=2)
    weights = torch.tensor(model_for(shape).initial_weights(generator), requires_grad=True)
    sides = np.flatnonzero(~inside), np.flatnonzero(inside)
    answers = torch.arange(2).repeat_interleave(_BATCH)
    velocity = torch.zeros_like(weights)
    for step in range(_STEPS):
        batch = examples[np.concatenate([generator.choice(side, _BATCH) for side in sides])]
        batch += noise_factor * generator.standard_normal(batch.shape, np.float32)
        outputs = forward(layers(shape, weights), torch.from_numpy(batch))[-1]
        loss = torch.nn.functional.cross_entropy(outputs, answers)
        # By hand, because importing torch.optim costs more than this whole fit.
        velocity = 0.9 * velocity + torch.autograd.grad(loss, weights)[0]
        weights.data -= _RATE * (1 - step / _STEPS) * velocity / max(1.0, float(velocity.norm()))
    return layers(shape, weights.detach())
