import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import gradients, numpy, random_data, relative_error, tree_of

import hdcaps_tf as hd

SHAPE = (16, 16, 1)
LARGE = (64, 32, 16)
PAPER_MODELS = {
    "Fashion-MNIST": ((2, 6, 10), (28, 28, 1), None),
    "CIFAR-10": ((2, 7, 10), (32, 32, 3), None),
    "CIFAR-100": ((8, 20, 100), (32, 32, 3), None),
    "Marine-Tree": ((2, 10, 38), (64, 64, 3), LARGE),
    "CUB-200-2011": ((39, 123, 200), (64, 64, 3), LARGE),
    "Stanford-Cars": ((13, 113, 196), (64, 64, 3), LARGE),
}


@pytest.mark.parametrize("dataset", PAPER_MODELS)
@pytest.mark.parametrize("name", ["HD-CapsNet", "HD-CapsNet without skip connections"])
def test_parameter_counts(dataset, name):
    counts = pd.read_csv(Path(__file__).parent / "fixtures" / "parameter_counts.csv", index_col=[0, 1])
    sizes, shape, dims = PAPER_MODELS[dataset]
    model = hd.HDCapsNet(tree_of(*sizes), shape, dims, skip_connections=name == "HD-CapsNet")
    assert (
        sum(np.prod(w.shape) for w in model.trainable_weights) == counts.loc[(name, dataset), "exact_count"]
    )


@pytest.fixture(scope="module")
def trained(sample):
    keras.utils.set_random_seed(0)
    model = hd.HDCapsNet(sample.tree, sample.image_shape)
    model.compile()
    model.fit(*sample.train.subset(60 * 32).arrays(), verbose=0)
    return model


def test_predict_is_useful_after_60_steps(trained, sample):
    x, y = sample.test.arrays()
    assert int(trained.optimizer.iterations) == 60
    assert hd.metrics.report(sample.tree, y, trained.predict(x, verbose=0))["fine"] > 0.6


def test_an_image_scores_the_same_alone_and_in_any_batch(trained, sample):
    x = sample.test.images[:37]
    together = trained.predict(x, batch_size=16, verbose=0)
    assert together.shape == (37, 18)
    # In bfloat16 a different order of summation can tip a rounding.
    atol = 1e-5 if trained.policy == "float32" else 0.01
    for size in (1, 37):
        np.testing.assert_allclose(trained.predict(x, batch_size=size, verbose=0), together, atol=atol)
    np.testing.assert_allclose(trained.predict(x[36:], verbose=0), together[36:], atol=atol)


def test_capsules_and_probabilities_agree_with_the_scores(trained, sample):
    x = sample.test.images[:5]
    scores, capsules = trained.predict(x, verbose=0), trained.capsules(x)
    assert [level.couplings.shape for level in capsules.values()] == [(5, 64, 2), (5, 18, 6), (5, 38, 10)]
    levels = zip(capsules.values(), *map(sample.tree.split, (scores, trained.probabilities(x))), strict=True)
    for level, lengths, probabilities in levels:
        np.testing.assert_allclose(np.linalg.norm(level.vectors, axis=-1), lengths, atol=0.02)
        np.testing.assert_allclose(level.couplings.sum(axis=-1), 1, atol=1e-5)
        np.testing.assert_allclose(probabilities * lengths.sum(axis=-1, keepdims=True), lengths, atol=1e-6)


def test_a_saved_model_goes_on_in_a_fresh_process(trained, sample, tmp_path):
    x, y = sample.test.subset(32).arrays()
    trained.level_weights.assign([0.2, 0.3, 0.5])
    trained.save(tmp_path / "m.keras")
    np.savez(tmp_path / "in.npz", x=x, y=y)
    script = """
import keras, numpy as np, hdcaps_tf
model, data = keras.saving.load_model("m.keras"), np.load("in.npz")
before = model.predict(data["x"], verbose=0)
model.fit(data["x"], data["y"], shuffle=False, verbose=0)
np.savez("out.npz", before=before, after=model.predict(data["x"], verbose=0),
         step=int(model.optimizer.iterations),
         leaf=model.tree.paths[-1][7], weights=model.level_weights.numpy())
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], cwd=tmp_path, check=True)
    loaded = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(loaded["before"], trained.predict(x, verbose=0))
    trained.fit(x, y, shuffle=False, verbose=0)
    np.testing.assert_allclose(loaded["after"], trained.predict(x, verbose=0), atol=0.01)
    assert np.abs(loaded["after"] - loaded["before"]).max() > 0.05
    assert (loaded["step"], loaded["leaf"].tolist()) == (61, ["goods", "shoes", "sneaker"])
    np.testing.assert_allclose(loaded["weights"], [0.2, 0.3, 0.5])


@pytest.mark.parametrize("depth", range(1, 8))
@pytest.mark.parametrize("skip", [True, False])
def test_gradients_are_finite_and_not_zero(depth, skip):
    tree = tree_of(*range(2, 2 + depth))
    model, (x, y) = hd.HDCapsNet(tree, SHAPE, skip_connections=skip), random_data(tree, 16, SHAPE)
    _, found = gradients(model, x.astype("float32"), lambda scores: model.default_loss()(y, scores))
    for gradient in map(numpy, found):
        assert np.isfinite(gradient).all() and gradient.any()


@pytest.mark.parametrize(("sizes", "steps"), [((2,), 15), ((3, 26), 50), ((5, 30, 200), 300)])
def test_a_small_set_is_overfitted(sizes, steps):
    tree = tree_of(*sizes)
    x, _ = random_data(tree, 16, SHAPE)
    y = np.linspace(0, tree.num_leaves - 1, 16).round()
    model = hd.HDCapsNet(tree, SHAPE)
    model.compile(metrics=None)
    model.fit(np.tile(x, (steps, 1, 1, 1)), np.tile(y, steps), batch_size=16, shuffle=False, verbose=0)
    assert hd.metrics.report(tree, y, model.predict(x, verbose=0))["exact_match"] == 1


@pytest.mark.both
@pytest.mark.parametrize(("shape", "precision"), [((17, 45, 5), "auto"), (SHAPE, "mixed_float16")])
def test_other_shapes_and_precisions_train(shape, precision):
    tree = hd.LabelTree.from_paths(
        [("a", "x"), ("a", "y"), ("b",)], level_names=["Vêtements / kind", "my item"]
    )
    model = hd.HDCapsNet(tree, shape, capsule_dims=(7, 5), precision=precision)
    model.compile()
    history = model.fit(*random_data(tree, 4, shape), epochs=12, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    assert {"Vêtements / kind_accuracy", "my item_accuracy"} <= set(history)


@pytest.mark.both
def test_the_gradient_for_the_image_is_right_when_predicting(tree, rng):
    model = hd.HDCapsNet(tree, SHAPE, precision="float32")
    x = random_data(tree, 2, SHAPE)[0].astype("float32")
    for _ in range(30):
        model(x, training=True)
    _, (gradient, *_) = gradients(model, x, keras.ops.sum, training=False)
    step = 0.2 * numpy(gradient) / np.abs(gradient).max()
    change = numpy(model(x + step)).sum() - numpy(model(x - step)).sum()
    assert relative_error(2 * (numpy(gradient) * step).sum(), change) < 0.1


@pytest.mark.both
def test_frozen_layers_stay_as_they_are_under_any_optimiser(tree, tmp_path):
    model = hd.HDCapsNet(tree, SHAPE)
    frozen = [model.get_layer(name) for name in ("block1_norm1", "block4_conv2", "capsules2")]
    for layer in frozen:
        layer.trainable = False
    model.compile(keras.optimizers.RMSprop())
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    loaded.fit(*random_data(tree, 16, SHAPE), verbose=0)
    for old, new in zip(model.layers, loaded.layers, strict=True):
        same = all(map(np.array_equal, old.get_weights(), new.get_weights(), strict=True))
        assert same == (old in frozen or not old.weights or old.name == "scores"), old.name


def test_precision_is_decided_again_on_loading(tree, tmp_path, monkeypatch):
    monkeypatch.setattr(hd.device, "has_bfloat16", lambda: True)
    model = hd.HDCapsNet(tree, SHAPE)
    model.save(tmp_path / "m.keras")
    monkeypatch.setattr(hd.device, "has_bfloat16", lambda: False)
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert [m.get_layer("block1_conv1").compute_dtype for m in (model, loaded)] == ["bfloat16", "float32"]
    assert (model.output.dtype, keras.config.dtype_policy().name) == ("float32", "float32")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": (15, 40, 3)}, "15x40 pixels are too small.*16x16"),
        ({"input_shape": (28, 28)}, r"\(height, width, channels\)"),
        ({"input_shape": (None, None, 3)}, r"\(height, width, channels\)"),
        ({"capsule_dims": (8, 8)}, "each of the 3 levels"),
        ({"precision": "int8"}, "auto, float32"),
    ],
)
def test_errors(tree, options, message):
    with pytest.raises(ValueError, match=message):
        hd.HDCapsNet(tree, **{"input_shape": SHAPE, **options})
