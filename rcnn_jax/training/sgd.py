"""The one SGD loop, for pre-training and fine-tuning."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax.contrib import MuonDimensionNumbers, muon

from rcnn_jax.devices import replicate
from rcnn_jax.errors import InputError
from rcnn_jax.hosts import from_first_host, on_every_host
from rcnn_jax.memory import ALONE, abstract_rows, device_memory, fits, halved_until
from rcnn_jax.networks import Layer, forward
from rcnn_jax.networks.architecture import up_to
from rcnn_jax.networks.cpu_layers import for_training
from rcnn_jax.networks.initialise import is_output
from rcnn_jax.networks.layers import Weights, weights_of
from rcnn_jax.own_code import OwnCode
from rcnn_jax.recipe import Precision
from rcnn_jax.specification import SgdSpec
from rcnn_jax.storage import Arrays, Cache, digest
from rcnn_jax.stream import progress
from rcnn_jax.training.batches import Batch, Examples, batch_pieces

log = logging.getLogger(__name__)


class State(NamedTuple):
    weights: Weights
    optimiser: Any
    step: Any


def softmax_loss(
    weights: Weights, frozen: Weights, problem: "Problem", batch: Batch, key: Array
) -> tuple[Array, Array]:
    """The batch's part of the mean cross-entropy, and of the accuracy."""
    inputs = batch.inputs.astype(problem.precision)
    logits = forward(for_training(problem.layers), {**frozen, **weights}, inputs, key).astype(jnp.float32)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    return (batch.shares * losses).sum(), (batch.shares * (logits.argmax(axis=1) == batch.labels)).sum()


@dataclass(frozen=True)
class Problem:
    """What a step is compiled for."""

    layers: tuple[Layer, ...]
    settings: SgdSpec
    precision: Precision = "float32"
    seed: int = 0
    loss: Callable[[Weights, Weights, "Problem", Batch, Array], tuple[Array, Array]] = softmax_loss
    code: str = field(init=False)
    """Tells `jax.jit` that a layer whose method was edited is another layer."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", digest(self.layers, self.loss, self.settings.optimiser))


def learning_rate(settings: SgdSpec) -> optax.Schedule:
    if settings.schedule == "step":
        return optax.exponential_decay(settings.rate, settings.decay_every, 0.1, staircase=True)
    steps = max(settings.steps, 2)
    return optax.warmup_cosine_decay_schedule(settings.rate / 25, settings.rate, max(steps // 10, 1), steps)


def optimiser(settings: SgdSpec) -> optax.GradientTransformation:
    """With g = gradient + l2 w + l1 sign w, either Caffe's rule, v = momentum v - rate g and then w += v; or AdamW's,
    w -= rate (mean g / sqrt(mean g^2) + decay w), with running means (Loshchilov & Hutter, 2019).
    """

    def is_penalised(weights: Weights) -> dict[str, bool]:
        return {name: array.ndim > 1 for name, array in weights.items()}

    def penalise(gradients: Weights, weights: Weights) -> Weights:
        penalties = {name: settings.l2 * w + settings.l1 * jnp.sign(w) for name, w in weights.items() if w.ndim > 1}
        return {name: gradient + penalties.get(name, 0) for name, gradient in gradients.items()}

    def scale(updates: Weights, _: Weights) -> Weights:
        def factor(name: str) -> float:
            for_layer = next((one for layer, one in settings.layer_rates if name.startswith(f"{layer}.")), 1)
            return for_layer * (settings.bias_rate if name.endswith(".bias") else 1)

        return {name: update * factor(name) for name, update in updates.items()}

    if isinstance(settings.optimiser, OwnCode):
        own = settings.optimiser.require()
        transformation = own(learning_rate(settings)) if callable(own) else own
        return optax.chain(optax.stateless(penalise), transformation, optax.stateless(scale))
    if settings.optimiser == "muon":
        return optax.chain(optax.stateless(penalise), _muon(settings), optax.stateless(scale))
    rates = optax.stateless(scale), optax.scale_by_learning_rate(learning_rate(settings))
    if settings.optimiser == "adamw":
        adamw = optax.scale_by_adam(settings.momentum), optax.add_decayed_weights(settings.decay, is_penalised)
        return optax.chain(optax.stateless(penalise), *adamw, *rates)
    return optax.chain(optax.stateless(penalise), *rates, optax.trace(settings.momentum))


def _muon(settings: SgdSpec) -> optax.GradientTransformation:
    """Each hidden matrix moves along its momentum with all singular values set to 1 (Jordan et al., 2024), scaled to
    the size of an AdamW step (Liu et al., 2025). AdamW moves the vectors and the output layers.
    """

    def axes(weights: Weights) -> dict[str, MuonDimensionNumbers | None]:
        hidden = {name: w.ndim for name, w in weights.items() if getattr(w, "ndim", 0) > 1 and not is_output(name)}
        return {n: MuonDimensionNumbers(tuple(range(hidden[n] - 1)), -1) if n in hidden else None for n in weights}

    return muon(
        learning_rate(settings), weight_decay=settings.decay, muon_weight_dimension_numbers=axes, consistent_rms=0.2
    )


def step_key(seed: int, step: int, piece: int) -> Array:
    """Dropout's key follows from the step, so a resumed run needs none stored."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), step), piece)


@partial(jax.jit, static_argnums=0, donate_argnums=4)
def accumulate(problem: Problem, state: State, frozen: Weights, batch: Batch, total: Any, piece: int) -> Any:
    """Add one piece of a batch to the `total` so far, or None: ((loss, accuracy), gradients)."""
    key = step_key(problem.seed, state.step, piece)
    result = jax.value_and_grad(problem.loss, has_aux=True)(state.weights, frozen, problem, batch, key)
    return result if total is None else jax.tree.map(jnp.add, total, result)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def take_step(
    problem: Problem, state: State, frozen: Weights, batch: Batch, total: Any = None, piece: int = 0
) -> tuple[State, Array]:
    """Add a batch's last piece, and update the weights. Also returns loss and accuracy."""
    measures, gradients = accumulate(problem, state, frozen, batch, total, piece)
    updates, optimiser_state = optimiser(problem.settings).update(gradients, state.optimiser, state.weights)
    return State(optax.apply_updates(state.weights, updates), optimiser_state, state.step + 1), jnp.stack(measures)


def trainable_names(problem: Problem, weights: Weights) -> list[str]:
    settings = problem.settings
    frozen = {layer.name for layer in up_to(problem.layers, settings.freeze)} if settings.freeze else set()
    frozen |= {up_to(problem.layers, name)[-1].name for name, factor in settings.layer_rates if factor == 0}
    moving = [layer for layer in problem.layers if layer.learns and layer.name not in frozen]
    return list(weights_of(moving, weights))


def initial_state(problem: Problem, weights: Arrays) -> tuple[State, Arrays]:
    """The state before the first step, and the weights that no step will change."""
    for name, _ in problem.settings.layer_rates:
        up_to(problem.layers, name)
    trainable = {name: np.array(weights[name]) for name in trainable_names(problem, weights)}
    frozen = {name: array for name, array in weights_of(problem.layers, weights).items() if name not in trainable}
    return State(trainable, optimiser(problem.settings).init(trainable), np.int32(0)), frozen


def lowered_step(problem: Problem, state: State, frozen: Weights, block: Any, rows: int) -> Any:
    """A step's largest program, for pieces of so many examples like the block's."""
    inputs, labels = block
    batch = abstract_rows(Batch(inputs, labels, np.zeros(1, np.float32)), rows, all_hosts=True)
    total = None if rows >= problem.settings.batch else ((np.float32(0), np.float32(0)), state.weights)
    return take_step.lower(problem, state, frozen, batch, total, 0)


def fitting_micro_batch(problem: Problem, state: State, frozen: Weights, examples: Examples) -> int:
    """The settings' micro-batch, or a smaller one if that does not fit the devices of every host."""
    asked = min(problem.settings.micro_batch, problem.settings.batch)
    if device_memory() is None:
        return asked
    lower = partial(lowered_step, problem, state, frozen, examples.block(0))
    # Hosts compile these programs together, so they must try the same sizes.
    rows = halved_until(lambda rows: on_every_host(fits(partial(lower, rows), ALONE)), asked, jax.device_count())
    if rows < asked:
        log.info(f"Computing each batch in pieces of {rows}, to fit the device's memory.")
    return rows


def descend(
    problem: Problem,
    weights: Arrays,
    examples: Examples,
    cache: Cache,
    key: Any,
    report: Callable[[np.ndarray], None] = lambda history: None,
) -> tuple[Arrays, np.ndarray]:
    """Train, from the checkpoint under `key` if there is one.

    Returns the weights that moved, and the history `(steps, 2)` of loss and accuracy, which `report` also
    gets at each checkpoint.
    """
    settings, steps = problem.settings, problem.settings.steps
    state, frozen = initial_state(problem, weights)
    state, history = _resume(state, np.zeros((steps, 2), np.float32), cache.load("checkpoint", key))
    state, frozen, history = from_first_host((state, frozen, history))  # only the first host has checkpoints
    history = np.array(history)
    start = saved = int(state.step)
    if start:
        log.info(f"Resuming from the checkpoint at step {start:,}.")
    state, frozen = replicate((state, frozen), all_hosts=True)
    settings = replace(settings, micro_batch=fitting_micro_batch(problem, state, frozen, examples))
    pieces, last_piece = batch_pieces(examples, settings, start), (settings.batch - 1) // settings.micro_batch
    unread: list[tuple[int, Array]] = []
    for step in progress(range(start, steps), "SGD", steps - start):
        total, batch = None, next(pieces)
        for piece in range(last_piece):
            total, batch = accumulate(problem, state, frozen, batch, total, piece), next(pieces)
            jax.block_until_ready(total)
        state, measures = take_step(problem, state, frozen, batch, total, last_piece)
        unread.append((step, measures))
        at_checkpoint = (step + 1) % settings.checkpoint_every == 0 or step + 1 == steps
        # Reading only the step before keeps the device busy.
        while len(unread) > (0 if at_checkpoint else 1):
            done, measures = unread.pop(0)
            history[done] = measures
            if not np.isfinite(history[done, 0]):
                report(history[:done])
                raise _diverged(done, saved)
        if at_checkpoint:
            leaves = jax.device_get(jax.tree.leaves(state))
            if not all(np.isfinite(leaf).all() for leaf in leaves):
                raise _diverged(step, saved)
            if jax.process_index() == 0 and step + 1 < steps:
                cache.store("checkpoint", key, {"history": history} | {str(n): leaf for n, leaf in enumerate(leaves)})
                report(history[: step + 1])
            saved = step + 1
    return jax.device_get(dict(state.weights)), history


def _diverged(step: int, saved: int) -> InputError:
    kept = f"the checkpoint at step {saved:,} is kept" if saved else "no checkpoint was due yet"
    return InputError(f"the loss stopped being finite at step {step + 1:,} ({kept}); lower the learning rate")


def _resume(state: State, history: np.ndarray, checkpoint: Arrays | None) -> tuple[State, np.ndarray]:
    if checkpoint:
        leaves, structure = jax.tree.flatten(state)
        state = jax.tree.unflatten(structure, [checkpoint[str(index)] for index in range(len(leaves))])
        history = checkpoint["history"]
    return state, history
