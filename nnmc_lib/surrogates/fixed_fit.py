"""Trains a network whose architecture is given: by a recipe, or as the user's own Keras model."""

import dataclasses
import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import stats

from nnmc_lib import costs
from nnmc_lib.backend import import_keras
from nnmc_lib.inputs.space import InputSpace
from nnmc_lib.surrogates import descent, marquardt
from nnmc_lib.surrogates.coordinates import SKEW_MARGIN, scaled_coordinates, standard_coordinates
from nnmc_lib.surrogates.encoding import Decoder, standardise
from nnmc_lib.surrogates.expansion import Expansion
from nnmc_lib.surrogates.network import Network, read
from nnmc_lib.surrogates.polynomial_fit import ROWS_PER_VALIDATION_ROW
from nnmc_lib.surrogates.runs import Runs
from nnmc_lib.thesis import recipes
from nnmc_lib.thesis.recipes import Recipe

type History = dict[str, np.ndarray]

# Set by trial on the problems of the chapter "When a network wins".
LEAST_MARQUARDT_STEPS = 100  # a model is small if the time allows this many steps
BATCH_SIZE, EPOCHS = 32, (30, 2000)  # the fewest and the most, unless the user says
PEAK_RATE, WARM_UP, WEIGHT_DECAY = (
    3e-3,
    0.05,
    0.05,
)  # AdamW's rate rises for that share of the steps, and then falls to 0


def train_by_recipe(
    recipe: Recipe, runs: Runs, validating: int, space: InputSpace, unit: np.ndarray, rng: np.random.Generator
) -> tuple[Network, History]:
    """The first runs validate."""
    coordinates, width, centre = standard_coordinates(space), space.width, runs.outputs.mean(0)
    if not recipe.standardise:
        endless, zeros = np.full(width, np.inf), np.zeros(width)
        unchanged = {"warp": zeros.astype(int), "centre": zeros, "whitening": np.eye(width)}
        coordinates = dataclasses.replace(coordinates, **unchanged, low=-endless, high=endless)
        centre, unit = np.zeros_like(centre), np.ones_like(unit)
    x, y = read(coordinates.polynomials(coordinates(runs.values), 1), (width,)), (runs.outputs - centre) / unit
    model = recipe.build(width, len(unit))
    model.set_weights(recipes.first_weights([width, *recipe.hidden, len(unit)], rng))
    trainer = _trainer_for(recipe, len(x) - validating, width, len(unit))
    losses = trainer.train(model, (x[validating:], y[validating:]), (x[:validating], y[:validating]), rng)
    decoder = Decoder(centre, np.diag(unit), np.zeros(len(unit), bool), np.zeros(len(unit)))
    return Network(model, Expansion.zero(coordinates, decoder)), _history(losses)


@lru_cache(maxsize=16)
def _trainer_for(recipe: Recipe, samples: int, inputs: int, outputs: int) -> descent.Trainer:
    schedule = descent.Schedule(recipe.epochs, recipe.batch_size, recipe.patience)
    optimizer = recipe.build_optimizer(schedule.batches(samples) * recipe.epochs)
    loss = import_keras().losses.get(recipe.loss)
    return descent.Trainer(recipe.build(inputs, outputs), optimizer, loss, schedule, fused=True)


def copy_for(given: Any, space: InputSpace) -> Any:
    """A copy of the user's model, with its weights, so that training another later can't change this surrogate."""
    keras = import_keras()
    if not isinstance(given, keras.Model):
        raise TypeError(f"model must be a Keras model, such as networks.dense({space.width}); got {given!r:.80}.")
    model, shape = given, space.variables[0].shape or (1,) if len(space.variables) == 1 else (space.width,)
    if not getattr(given, "inputs", None):  # it hasn't said what it takes
        start = keras.Input(shape, dtype=given.compute_dtype)
        model = keras.Model(start, given(start), name=given.name)
    if len(model.inputs) > 1 or len(model.outputs) > 1:
        raise ValueError("model must take one array and give one, with samples on the first axis of each.")
    if None in model.input_shape[1:] or math.prod(model.input_shape[1:]) != space.width:
        raise ValueError(
            f"model takes the shape {model.input_shape[1:]}, but the random inputs have the shape {shape}."
        )
    if not model.trainable_variables:
        raise ValueError("model has no trainable weights.")
    # A layer without variables can be shared, which spares copying the code of a Lambda.
    clone = lambda layer: type(layer).from_config(layer.get_config()) if layer.variables else layer
    try:
        copy = keras.models.clone_model(model, clone_function=clone, recursive=True)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(
            "Keras can't copy this model. Give each layer of your own a get_config method, and register an activation "
            "of your own with keras.saving.register_keras_serializable."
        ) from error
    copy.set_weights(model.get_weights())
    if getattr(given, "optimizer", None) is not None:
        copy.compile(type(given.optimizer).from_config(given.optimizer.get_config()), given.loss)
    return copy


def require_outputs(model: Any, outputs: int) -> None:
    if (given := math.prod(model.output_shape[1:])) != outputs:
        raise ValueError(f"model gives {given:,} numbers for each sample, but the problem's output has {outputs:,}.")


def train_own(
    model: Any, runs: Runs, space: InputSpace, epochs: int | None, seconds: float, rng: np.random.Generator
) -> tuple[Network, History]:
    """On standardised inputs and outputs. An output that is positive and skewed becomes its logarithm first."""
    require_outputs(model, runs.outputs.shape[1])
    runs, coordinates = runs[rng.permutation(len(runs))], scaled_coordinates(space)
    y, decoder = standardise(runs.outputs, _is_skewed(runs.outputs))
    network, n = (
        Network(model, Expansion.zero(coordinates, decoder)),
        len(y) - max(len(y) // ROWS_PER_VALIDATION_ROW, 1),
    )
    x = coordinates(runs.values).reshape(len(y), *network.shape)
    step = costs.marquardt_step(sum(math.prod(v.shape) for v in model.trainable_variables), y[:n].size)
    # Dropout, normalisation and penalties act only in minibatch training.
    plain = not (model.non_trainable_variables or model.losses or model.compiled) and epochs is None
    if plain and LEAST_MARQUARDT_STEPS * step <= seconds:
        aim = marquardt.Aim(0, seconds, lambda error: costs.ACCURACY_ALONE.seconds(error, True, 0))
        losses = np.array(marquardt.train(model, marquardt.Data(x, y, runs.weights, n), aim).history)
    else:
        epochs = epochs or int(np.clip(seconds / costs.epoch(network.seconds, n, BATCH_SIZE), *EPOCHS))
        losses = _descend(model, x.astype(model.compute_dtype), y.astype(model.compute_dtype), n, epochs, rng)
    residual = (network(runs.values[n:]) - runs.outputs[n:]) / (len(y) - n) ** 0.5
    expansion = dataclasses.replace(network.expansion, expected_error=np.hypot.reduce(residual))
    return Network(model, expansion), _history(losses)


def _descend(model: Any, x: np.ndarray, y: np.ndarray, n: int, epochs: int, rng: np.random.Generator) -> np.ndarray:
    """A compiled model keeps its own optimiser and loss."""
    keras, schedule = import_keras(), descent.Schedule(epochs, BATCH_SIZE, patience=epochs)
    steps = epochs * schedule.batches(n)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, (1 - WARM_UP) * steps, warmup_target=PEAK_RATE, warmup_steps=WARM_UP * steps
    )
    optimizer = model.optimizer if model.compiled else keras.optimizers.AdamW(rate, weight_decay=WEIGHT_DECAY)
    loss = keras.losses.get(getattr(model, "loss", None) or "mse")
    return descent.Trainer(model, optimizer, loss, schedule, fused=False).train(
        model, (x[:n], y[:n]), (x[n:], y[n:]), rng
    )


def _is_skewed(outputs: np.ndarray) -> np.ndarray:
    """By the rule for inputs: the logarithm must halve the skewness."""
    usable = (outputs.min(0) > 0) & (outputs.std(0) > 1e-8 * outputs.max(0))
    skewed, columns = usable.copy(), outputs[:, usable]
    skewed[usable] = abs(stats.skew(np.log(columns))) + SKEW_MARGIN < stats.skew(columns) / 2
    return skewed


def _history(losses: np.ndarray) -> History:
    return {"loss": losses[:, 0], "val_loss": losses[:, 1]}
