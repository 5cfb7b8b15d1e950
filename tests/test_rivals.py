"""The rows of the HD-CapsNet paper. The tests run over the registry, so a new row is covered."""

import re
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import Tiny, numpy, random_data, tree_of
from scipy.special import log_softmax

import hdcaps_tf as hd
from experiments import table1, table2
from experiments.baselines import b_cnn, condition_cnn, ml_capsnet
from experiments.models import MODELS, PHOTO_DATASETS
from experiments.options import TABLE1_DATASETS

COUNTS = pd.read_csv(Path(__file__).parent / "fixtures" / "parameter_counts.csv")
RIVALS = [name for name, model in MODELS.items() if model.in_paper and not name.startswith("hd-")]


def key(dataset, model):
    model = model.replace(" (HD paper)", "").replace(" without consistency loss", "")
    return re.sub(r"\W", "", dataset).lower(), model


@pytest.mark.parametrize("dataset", [*TABLE1_DATASETS, *PHOTO_DATASETS])
def test_every_row_has_the_exact_parameter_count(dataset, tmp_path):
    command = table2 if dataset in PHOTO_DATASETS else table1
    command.main(f"--params-only --dataset {dataset} --data-dir nowhere --output {tmp_path}".split())
    table = pd.read_csv(next(tmp_path.glob("*.csv")))
    expected = {key(row.dataset, row.model): row.exact_count for row in COUNTS.itertuples()}
    assert table["trainable_params"].tolist() == [
        expected[key(r.dataset, r.model)] for r in table.itertuples()
    ]
    assert len(table) == 10 and table["fine"].isna().all()
    assert (table["params_millions"] - table["published_params_millions"]).abs().max() < 0.04


@pytest.mark.parametrize("name", RIVALS)
def test_every_kernel_gets_a_gradient_and_the_model_reloads(name, tmp_path):
    import tensorflow as tf

    tree, shape = tree_of(4) if MODELS[name].flat else tree_of(2, 3, 4), (17, 18, 1)
    model, (x, y) = MODELS[name].build(tree, shape), random_data(tree, 4, shape)
    plan = MODELS[name].recipe("cifar10").plan(model, hd.data.Dataset(hd.data.Split(tree, x, y)), 1, False)
    model.compile(plan.optimizer, plan.loss)
    with tf.GradientTape() as tape:
        loss = model.compute_loss(x, y, model(x, training=True))
    kernels = [weight for weight in model.trainable_weights if weight.ndim > 1]
    assert all(np.isfinite(g).all() and np.any(g) for g in map(numpy, tape.gradient(loss, kernels)))
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "m.keras", compile=False)(x), model(x))


def test_condition_cnn_takes_the_true_parent_in_training_alone(rng):
    tree = tree_of(2, 3, 5)
    model, (x, y) = condition_cnn.ConditionCNN(tree, (16, 16, 1)), random_data(tree, 5, (16, 16, 1))
    model.compile(loss=hd.losses.LevelCrossEntropy(tree, None, 0.0, [0, 0, 1]))
    layer = model.get_layer("condition2")
    layer.priors.assign(rng.normal(size=(3, 5)))
    scores, priors, rows = model(x), numpy(layer.priors), np.arange(5)
    logits = numpy(keras.Model(model.input, layer.input[0])(x))
    parents = {True: np.eye(3)[tree.parents[1][y]], False: tree.split(numpy(scores))[1]}
    for training, parent in parents.items():
        expected = -log_softmax(logits + parent @ priors, axis=-1)[rows, y].mean()
        assert float(model.compute_loss(x, y, scores, training=training)) == pytest.approx(expected, rel=1e-4)
    kept = np.maximum(priors, 0)
    unit = kept / (np.linalg.norm(kept, axis=1, keepdims=True) + 1e-7)
    np.testing.assert_allclose(layer.priors.constraint(priors), unit, atol=1e-6)


@pytest.mark.both
def test_a_squeezed_timetable_sets_the_rate_and_the_level_weights():
    tree = tree_of(2, 3, 4)
    model, data = Tiny(tree), hd.data.Dataset(hd.data.Split(tree, *random_data(tree, 8)))
    logs = hd.train(model, data, b_cnn.recipe("cifar10"), 6, scale_schedule=True, verbose=0).history
    assert logs["learning_rate"] == pytest.approx([0.003] * 5 + [0.0005])
    assert logs["fine_weight"] == pytest.approx([0.01, 0.1, 0.7, 1, 1, 1])
    assert numpy(model.level_weights).tolist() == [0, 0, 1] and model.optimizer.nesterov


def test_a_model_of_three_branches_refuses_another_depth():
    with pytest.raises(ValueError, match="three branches"):
        ml_capsnet.MLCapsNet(tree_of(2, 4), (16, 16, 1))
