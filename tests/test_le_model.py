import re
from collections import defaultdict
from dataclasses import replace

import keras
import numpy as np
import pytest
from helpers import TinyDecoding, numpy, random_data, relative_error, tree_of
from keras import ops

import hdcaps_tf as hd
import lecaps_tf as le
from experiments.benchmark.plain_le import PlainLECapsNet
from hdcaps_tf import device


@pytest.mark.both
def test_predictions_loss_and_update_equal_plain_keras(rng):
    shape = (23, 26, 3)
    model, plain = le.LECapsNet(5, shape, precision="float32"), PlainLECapsNet(5, shape)
    pairs = twin_weights(model, plain)
    for ours, theirs in pairs:
        ours.assign(3 * ours if ours.ndim > 1 else ours + rng.uniform(0, 0.1, ours.shape))
        theirs.assign(numpy(ours))
    x, y = random_data(model.tree, 32, shape)
    tolerance = 1e-3 if device.on_cpu() else 5e-2
    expected = np.linalg.norm(plain.predict(x, verbose=0), axis=-1)
    assert relative_error(model.predict(x, 16, verbose=0), expected) < tolerance
    before, losses = [numpy(ours) for ours, _ in pairs], []
    for each in (model, plain):
        each.compile(keras.optimizers.SGD(1.0))
        losses.append(np.ravel(each.train_on_batch(x, y))[0])
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)
    for start, (ours, theirs) in zip(before, pairs, strict=True):
        # A bias before batch normalisation has no gradient but rounding.
        if ours.ndim > 1:
            assert relative_error(ours - start, theirs - start) < 30 * tolerance


def twin_weights(model, plain):
    """Pair the weights of layers of one kind and shape, in the order in which each model made them."""

    def weights(root):
        layers = [layer for layer in root._flatten_layers() if layer._trainable_variables]
        layers.sort(key=lambda layer: int(re.sub(r"\D", "", layer.name) or 0))
        groups = defaultdict(list)
        for layer in layers:
            for weight in layer.trainable_weights:
                first = weight if weight.ndim == 4 else layer.trainable_weights[0]
                groups[first.shape, weight.shape].append(weight)
        return groups

    ours, theirs = weights(model), weights(plain)
    assert ours.keys() == theirs.keys()
    return [pair for key in ours for pair in zip(ours[key], theirs[key], strict=True)]


@pytest.mark.tensorflow
def test_plain_fit_learns_fashion_mnist_and_the_model_reloads(sample, tmp_path):
    model, (x, y) = le.LECapsNet(10, (28, 28, 1), dropout=0.05), sample.test.arrays()
    model.compile()
    model.fit(*sample.train.subset(100 * 16).arrays(), batch_size=16, verbose=0)
    scores = model.predict(x, 100, verbose=0)
    assert (scores.argmax(axis=-1) == y).mean() > 0.65
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert (loaded.dropout, int(loaded.optimizer.iterations)) == (0.05, 100)
    np.testing.assert_allclose(loaded.predict(x[:200], 100, verbose=0), scores[:200], atol=1e-6)
    drawn = loaded.reconstruct(x[:20])
    np.testing.assert_array_equal(drawn, model.reconstruct(x[:20]))
    assert np.square(drawn - x[:20]).mean() < np.square(x[:20] - x[:20].mean()).mean()


@pytest.mark.tensorflow
def test_muon_leaves_the_decoder_alive(sample):
    images = sample.train.images[:8] / 255
    model = keras.Sequential([keras.Input((8,)), le.layers.ClassIndependentDecoder((28, 28, 1))])
    model.compile(hd.optimizers.Muon(0.2, adam_ratio=0.02), "mse")
    losses = model.fit(np.tile(np.eye(8), (30, 1)), np.tile(images, (30, 1, 1, 1)), 8, verbose=0)
    assert np.isfinite(losses.history["loss"]).all()
    assert np.square(model.predict_on_batch(np.eye(8)) - images).mean() < 0.6 * np.square(images).mean()


@pytest.mark.tensorflow
def test_the_default_loss_learns_100_classes(sample):
    model = le.LECapsNet(100, (23, 23, 1))
    model.compile()
    history = model.fit(
        sample.train.images[:100, 2:25, 2:25], np.arange(100), 50, epochs=20, verbose=0
    ).history
    assert history["accuracy"][-1] > 0.8


@pytest.mark.both
def test_only_the_fast_recipe_whitens_and_a_checkpoint_keeps_it(sample, tmp_path):
    data = hd.data.Dataset(hd.data.Split(tree_of(2), sample.train.images[:16, 9:19, 9:19], np.arange(16) % 2))
    for recipe in ("paper", "fast"):
        model = TinyDecoding(2, data.image_shape, stem=True)
        hd.train(model, data, recipe, 1, checkpoint_dir=tmp_path / recipe, verbose=0)
        loaded = keras.saving.load_model(tmp_path / recipe / "checkpoint.keras")
        assert np.array_equal(numpy(loaded.get_layer("stem").whitening), np.eye(81)) == (recipe == "paper")
    np.testing.assert_array_equal(numpy(loaded(data.train.images)), numpy(model(data.train.images)))


@pytest.mark.both
@pytest.mark.parametrize("training", [True, False])
def test_the_decoder_gets_the_true_class_in_training_and_the_longest_otherwise(training):
    model = TinyDecoding(4, reconstruction_weight=0.5)
    model.compile()
    (x, y), weights = random_data(model.tree, 6), np.arange(6, dtype="float32")
    scores = model(x)
    assert (numpy(scores).argmax(axis=-1) != y).any()
    drawn = model.reconstruct(x, y if training else numpy(scores).argmax(axis=-1))
    errors = np.square((drawn - x) / 255).sum(axis=(1, 2, 3))
    expected = hd.losses.MarginLoss()(y, scores, weights) + 0.5 * (weights * errors).mean()
    found = model.compute_loss(x, ops.convert_to_tensor(y), model(x), weights, training)
    assert float(found) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.both
def test_predict_never_runs_the_decoder(monkeypatch):
    model = TinyDecoding(4)
    x, _ = random_data(model.tree, 6)
    monkeypatch.setattr(model.decoder, "call", lambda *_, **__: 1 / 0)
    assert model.predict(x, verbose=0).shape == (6, 4)
    with pytest.raises(ZeroDivisionError):
        model.reconstruct(x)


@pytest.mark.parametrize(("low", "high"), [(0, 255), (0, 1), (-1, 1)])
def test_reconstructions_span_the_training_range_and_no_more(low, high, monkeypatch):
    model, x = TinyDecoding(4), np.linspace(low, high, 32).reshape(2, 4, 4, 1)
    model.adapt(x)
    monkeypatch.setattr(model.decoder, "call", lambda *_, **__: model.scaling(x) * 2 - 0.5)
    expected = np.clip(2 * x - (low + high) / 2, low, high)
    np.testing.assert_allclose(model.reconstruct(x), expected, atol=1e-4)


class Stop(keras.callbacks.Callback):
    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def on_epoch_end(self, epoch, logs):
        self.model.stop_training = epoch + 1 == self.epoch


@pytest.mark.both
def test_hard_training_restarts_and_resumes_across_the_rounds(tmp_path):
    data = hd.data.Dataset(hd.data.Split(tree_of(2, 4), *random_data(tree_of(4), 8)))
    recipe = replace(TinyDecoding.paper_recipe, epochs=4, decay=0.5)

    def train(folder, *callbacks):
        keras.utils.set_random_seed(0)
        model = TinyDecoding(4)
        return model, hd.train(
            model, data, recipe, checkpoint_dir=folder, callbacks=callbacks, verbose=0
        ).history

    model, unbroken = train(None)
    assert unbroken["learning_rate"] == pytest.approx([0.001, 0.0005, 0.001, 0.0005])
    assert (int(model.optimizer.iterations), model.loss.margins["upper"]) == (2, 0.95)
    assert unbroken["loss"][2] > unbroken["loss"][1]
    for epoch in (2, 3, 4):
        resumed, history = train(tmp_path, Stop(epoch))
        assert len(history["loss"]) == epoch
    assert history["loss"] == pytest.approx(unbroken["loss"], rel=1e-6)
    np.testing.assert_allclose(resumed.get_weights()[-2], model.get_weights()[-2], atol=1e-7)


def test_a_squeezed_schedule_keeps_both_rounds():
    model, data = TinyDecoding(4), hd.data.Dataset(hd.data.Split(tree_of(4), *random_data(tree_of(4), 8)))
    plan = hd.recipes.get("paper", model).plan(model, data, 4, scale_schedule=True)
    assert list(plan.restarts) == [2] and not plan.extendable
    rates = [plan.callbacks[0].schedule(epoch) for epoch in range(4)]
    assert rates == pytest.approx([0.001, 0.001 * 0.96**50] * 2)


def test_plots_show_what_the_decoder_draws(tmp_path):
    model = TinyDecoding([r"$\nothing$", "$b$"])
    x, _ = random_data(model.tree, 3)
    figure = le.plots.reconstructions(model, x)
    figure.savefig(tmp_path / "a.png")
    shown = figure.axes[0].images[0].get_array()
    np.testing.assert_allclose(shown[7:11, 13:17, :1], model.reconstruct(x)[2] / 255, atol=1e-6)
    shown = le.plots.dimensions(model, x[0], span=0.5, steps=3).axes[0].images[0].get_array()
    capsules = model.encode(x[:1])
    leaf = np.linalg.norm(capsules[0], axis=-1).argmax()
    capsules[0, leaf, 1] += 0.5
    np.testing.assert_allclose(shown[7:11, 13:17, :1], model.decode(capsules, [leaf])[0] / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((10, (22, 28, 1)), "at least 23x23"), ((tree_of(2, 4), (28, 28, 1)), r"data\.flat\(\)")],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        le.LECapsNet(*arguments)
