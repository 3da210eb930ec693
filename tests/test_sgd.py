import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import relative_error

from rcnn_jax import Cache, InputError
from rcnn_jax.networks import Dense
from rcnn_jax.networks.initialise import initialise
from rcnn_jax.specification import SgdSpec
from rcnn_jax.training.batches import Examples
from rcnn_jax.training.history import write_history
from rcnn_jax.training.sgd import Problem, descend

LAYERS = (Dense("fc6", 8), Dense("fc7", 8), Dense("logits", 3, relu=False))
WEIGHTS = initialise(
    {n: s for layer, width in zip(LAYERS, (5, 8, 8), strict=True) for n, s in layer.weight_shapes((1, width)).items()},
    0,
)
INPUTS = np.random.default_rng(0).standard_normal((60, 5), np.float32)
LABELS = INPUTS[:, :3].argmax(axis=1).astype(np.int32)
EXAMPLES = Examples(lambda index: (INPUTS[index % 6 * 10 :][:10], LABELS[index % 6 * 10 :][:10]), 10)


def run(folder, examples=EXAMPLES, layers=LAYERS, precision="float32", **settings):
    return descend(Problem(layers, SgdSpec(**settings), precision), WEIGHTS, examples, Cache(folder), "key")


def logits_of(weights, x):
    for layer in LAYERS:
        x = (x if layer.name == "fc6" else x.relu()) @ weights[f"{layer.name}.weight"].T + weights[f"{layer.name}.bias"]
    return x


def test_the_update_rule_equals_pytorchs_gradients_under_caffes_formula(tmp_path):
    torch = pytest.importorskip("torch")
    settings = {"rate": 0.1, "schedule": "step", "decay_every": 2, "l2": 0.05, "l1": 0.01, "bias_rate": 2}
    moved, _ = run(tmp_path, steps=5, batch=20, layer_rates=(("logits", 10),), freeze="fc6", **settings)
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in WEIGHTS.items()}
    velocities = dict.fromkeys(moved, 0)
    for step in range(5):
        x, labels = (torch.tensor(array[step % 3 * 20 :][:20]) for array in (INPUTS, LABELS))
        penalty = sum(0.025 * (w**2).sum() + 0.01 * w.abs().sum() for name, w in weights.items() if "weight" in name)
        loss = torch.nn.functional.cross_entropy(logits_of(weights, x), labels.long()) + penalty
        for name, gradient in zip(moved, torch.autograd.grad(loss, [weights[name] for name in moved]), strict=True):
            rate = 0.1 * 0.1 ** (step // 2) * (2 if "bias" in name else 1) * (10 if "logits" in name else 1)
            velocities[name] = 0.9 * velocities[name] - rate * gradient
            weights[name].data += velocities[name]
    assert sorted(moved) == ["fc7.bias", "fc7.weight", "logits.bias", "logits.weight"]
    assert all(relative_error(moved[name], weights[name].detach()) < 1e-4 for name in moved)


def test_adamw_equals_pytorchs(tmp_path):
    torch = pytest.importorskip("torch")
    moved, _ = run(tmp_path, steps=4, batch=60, optimiser="adamw", rate=0.01, schedule="step", l2=0, decay=0.5)
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in WEIGHTS.items()}
    groups = [{"params": [w], "weight_decay": 0.5 * ("weight" in name)} for name, w in weights.items()]
    oracle = torch.optim.AdamW(groups, lr=0.01)
    for _ in range(4):
        oracle.zero_grad()
        torch.nn.functional.cross_entropy(
            logits_of(weights, torch.tensor(INPUTS)), torch.tensor(LABELS).long()
        ).backward()
        oracle.step()
    assert all(relative_error(moved[name], weights[name].detach()) < 1e-4 for name in WEIGHTS)


def test_muon_moves_the_hidden_matrices_as_pytorchs_does(tmp_path):
    torch = pytest.importorskip("torch")
    settings = {"rate": 0.05, "schedule": "step", "l2": 0, "decay": 0.5, "bias_rate": 0}
    moved, _ = run(tmp_path, steps=3, batch=60, optimiser="muon", layer_rates=(("logits", 0),), **settings)
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in WEIGHTS.items()}
    hidden = "fc6.weight", "fc7.weight"
    oracle = torch.optim.Muon([weights[name] for name in hidden], 0.05, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        oracle.zero_grad()
        logits = logits_of(weights, torch.tensor(INPUTS))
        torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS).long()).backward()
        oracle.step()
    # PyTorch orthogonalises in bfloat16.
    assert all(relative_error(moved[n] - WEIGHTS[n], weights[n].detach().numpy() - WEIGHTS[n]) < 0.1 for n in hidden)


def test_the_whole_set_in_pieces_equals_the_whole_set_at_once(tmp_path):
    (whole, losses), (pieces, piece_losses) = (run(tmp_path, steps=4, batch=60, micro_batch=size) for size in (60, 7))
    np.testing.assert_allclose(piece_losses, losses, atol=1e-6)
    assert all(relative_error(pieces[name], whole[name]) < 1e-5 for name in whole)


@pytest.mark.parametrize(("batch", "rate", "precision"), [(1, 0.01, "float32"), (20, 0.1, "bfloat16")])
def test_it_learns(tmp_path, batch, rate, precision):
    moved, history = run(tmp_path, precision=precision, steps=600, batch=batch, rate=rate, checkpoint_every=600)
    assert history[-60:, 1].mean() > 0.9
    assert moved["fc6.weight"].dtype == np.float32


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    def interrupted(index):
        if index > 9:
            raise KeyboardInterrupt
        return EXAMPLES.block(index)

    options = {"layers": (replace(LAYERS[0], dropout=0.3), *LAYERS[1:]), "steps": 20, "batch": 7, "checkpoint_every": 4}
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", Examples(interrupted, 10), **options)
    asked = []
    resumed = run(
        tmp_path / "broken", Examples(lambda index: asked.append(index) or EXAMPLES.block(index), 10), **options
    )
    np.testing.assert_equal(resumed, run(tmp_path / "whole", **options))
    assert min(asked) == 12 * 7 // 10


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    poisoned = Examples(lambda index: (INPUTS[:10] * (np.nan if index == 6 else 1), LABELS[:10]), 10)
    with pytest.raises(InputError, match=r"at step 7 \(the checkpoint at step 4 is kept\); lower the learning rate"):
        run(tmp_path, poisoned, steps=20, batch=10, checkpoint_every=4)
    assert all(np.isfinite(array).all() for array in Cache(tmp_path).load("checkpoint", "key").values())


def test_losses_are_logged_and_plotted(tmp_path):
    write_history(
        tmp_path / "run", SgdSpec(steps=2, rate=0.5, schedule="step", decay_every=1), np.float32([[2, 0], [1, 0.5]])
    )
    rows = [json.loads(line) for line in (tmp_path / "run.jsonl").read_text().splitlines()]
    assert rows[1] == {"step": 2, "loss": 1, "accuracy": 0.5, "rate": pytest.approx(0.05)}
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
