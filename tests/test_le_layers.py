import json

import keras
import numpy as np
import pytest
import reference
from helpers import numpy

import lecaps_tf as le
from hdcaps_tf import device

pytestmark = pytest.mark.both

ATOL = 1e-5 if device.on_cpu() else 5e-3


@pytest.mark.parametrize("window", [1, 2, 4])
def test_cfc_equals_a_loop(window, rng):
    layer, maps = le.layers.CFC(5, window), rng.normal(size=(2, 4, 6, 3)).astype("float32")
    layer.build(maps.shape)
    layer.bias.assign(rng.normal(size=layer.bias.shape))
    np.testing.assert_allclose(
        numpy(layer(maps)), reference.cfc(maps, *layer.get_weights(), window), atol=ATOL
    )


@pytest.mark.parametrize(("sizes", "iterations"), [([(5, 4)], 1), ([(5, 4), (3, 8), (2, 12)], 3)])
def test_routing_over_the_inputs_equals_a_loop(sizes, iterations, rng):
    groups = [rng.normal(0, 0.3, (2, *size)).astype("float32") for size in sizes]
    layer = le.layers.ClassCapsules(3, 6, iterations)
    found = numpy(layer(groups if len(groups) > 1 else groups[0]))
    expected = reference.route_over_inputs(groups, layer.get_weights(), iterations)
    np.testing.assert_allclose(found, expected, atol=ATOL)


def test_the_stem_convolves_whitened_patches(sample):
    pixels, stem = sample.train.images[:300] / np.float32(255), le.layers.Stem()
    stem.build(pixels.shape)
    stem.whiten(pixels)
    stem.whiten(pixels[:1])
    patches = np.lib.stride_tricks.sliding_window_view(pixels[..., 0], (9, 9), (1, 2)).reshape(-1, 81)
    white = patches @ numpy(stem.whitening)
    raw, whitened = (np.linalg.eigvalsh(p.T @ p / len(p)) for p in (patches, white))
    assert raw[-1] / raw[0] > 1000 and whitened[-1] / whitened[0] < 20
    assert whitened.mean() == pytest.approx(1, abs=0.05)
    expected = np.maximum(white[:800] @ numpy(stem.kernel).reshape(81, -1), 0)
    np.testing.assert_allclose(numpy(stem(pixels[:2])).reshape(800, -1), expected, atol=10 * ATOL)


def test_dropout_removes_whole_capsules_in_training_only(rng):
    layer, capsules = le.layers.CapsuleDropout(0.4), rng.uniform(1, 2, (50, 40, 8)).astype("float32")
    np.testing.assert_array_equal(numpy(layer(capsules)), capsules)
    dropped = numpy(layer(capsules, training=True))
    kept = dropped.any(axis=-1)
    np.testing.assert_allclose(dropped, capsules * kept[..., None] / 0.6, rtol=1e-5)
    assert kept.mean() == pytest.approx(0.6, abs=0.04)
    assert len(np.unique(kept, axis=0)) == 50


@pytest.mark.parametrize(
    ("layer", "shape", "outputs"),
    [
        (le.layers.Stem, (9, 10, 13), [(1, 2, 256)]),
        (lambda: le.layers.CFC(4, 2), (3, 4, 2), [(6, 4)]),
        (lambda: le.layers.CapsuleDropout(0.3), (3, 4), [(3, 4)]),
        (lambda: le.layers.ClassCapsules(3, 5, 2), (6, 4), [(3, 5)]),
        (lambda: le.layers.PrimaryCapsuleGenerator(2), (11, 13, 2), [(2, 4), (2, 8), (2, 12)]),
        (lambda: le.layers.ClassIndependentDecoder((23, 25, 2)), (6,), [(23, 25, 2)]),
        (lambda: le.layers.DenseDecoder((3, 2, 1)), (4, 5), [(3, 2, 1)]),
    ],
)
def test_each_layer_works_alone_and_saves(layer, shape, outputs, rng, tmp_path):
    layer, inputs, x = layer(), keras.Input(shape), rng.normal(size=(2, *shape)).astype("float32")
    model = keras.Model(inputs, layer(inputs))
    assert (
        type(layer).from_config(json.loads(json.dumps(layer.get_config()))).get_config() == layer.get_config()
    )
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    before, after = (keras.tree.flatten(each.predict_on_batch(x)) for each in (model, loaded))
    assert [a.shape[1:] for a in before] == [a.shape[1:] for a in model.outputs] == outputs
    np.testing.assert_equal(before, after)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: le.layers.CFC(4, 5)(np.ones((1, 4, 9, 2))), "window of 5"),
        (lambda: le.layers.CapsuleDropout(1.0), "below 1"),
        (lambda: le.layers.PrimaryCapsuleGenerator()(np.ones((1, 8, 9, 2))), "least 9 pixels"),
        (lambda: le.layers.ClassCapsules(3)(np.ones((1, 8))), "fixed shape"),
        (lambda: le.layers.ClassIndependentDecoder((22, 30, 1)), "23x23"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_papers_loss_is_the_margin_of_the_softmax(rng):
    lengths, labels = rng.random((4, 10)), np.array([3, 0, 9, 3])
    expected = [
        reference.margin(np.eye(10)[y], reference.softmax(v)) for y, v in zip(labels, lengths, strict=True)
    ]
    np.testing.assert_allclose(
        numpy(le.losses.SoftmaxMarginLoss(reduction=None)(labels, lengths)), expected, 1e-5
    )
