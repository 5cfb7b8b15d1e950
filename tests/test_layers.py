import json

import keras
import numpy as np
import pytest
import reference
from helpers import gradients, numpy, tree_of
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import hdcaps_tf as hd
from hdcaps_tf import device

pytestmark = pytest.mark.both

ATOL = 1e-5 if device.on_cpu() else 5e-3


def routed(inputs, kernel, iterations):
    layer = hd.layers.SecondaryCapsules(*kernel.shape[2:], routings=iterations)
    layer.build(inputs.shape)
    layer.kernel.assign(kernel)
    return [numpy(part) for part in layer(inputs, return_couplings=True)]


@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_routing_equals_the_authors(authors, iterations):
    outputs, _ = routed(authors["routing_inputs"], authors["routing_kernel"], iterations)
    np.testing.assert_allclose(outputs, authors[f"routing_outputs_{iterations}"], atol=ATOL)


@given(st.tuples(*[st.integers(1, 5)] * 5), st.integers(1, 3))
def test_routing_equals_a_loop(sizes, iterations):
    rng = np.random.default_rng(0)
    inputs, kernel = (rng.normal(size=shape).astype("float32") for shape in (sizes[:3], sizes[1:]))
    expected = reference.route(inputs, kernel, iterations)
    for a, b in zip(routed(inputs, kernel, iterations), expected, strict=True):
        np.testing.assert_allclose(a, b, atol=ATOL)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("value", [0, 1e-4, 1e3])
def test_squash_and_length_are_finite(dtype, value):
    x = ops.full((2, 3, 8), value, dtype)
    squashing = keras.layers.Activation(hd.layers.squash, dtype=dtype)
    for layer in (squashing, hd.layers.CapsuleLength(dtype=dtype)):
        output, (gradient,) = gradients(layer, x, lambda y: ops.sum(ops.cast(y, "float32")))
        assert np.isfinite(numpy(output)).all() and np.isfinite(numpy(gradient)).all()
    np.testing.assert_allclose(numpy(squashing(x))[0, 0], reference.squash(np.full(8, value)), 0.01, 1e-7)


def test_primary_capsules_are_consecutive_channels(rng):
    x = rng.normal(size=(1, 2, 3, 8)).astype("float32")
    expected = [reference.squash(vector) for vector in x.reshape(-1, 4)]
    np.testing.assert_allclose(numpy(hd.layers.PrimaryCapsules(4)(x))[0], expected, atol=1e-6)


def test_skip_connection_recuts_and_pads():
    primary, above = np.arange(8.0).reshape(1, 2, 4), np.full((1, 1, 3), 9.0)
    joined = numpy(hd.layers.SkipConnection()([primary, above]))
    assert joined[0].tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 0], [9, 9, 9]]


@pytest.mark.parametrize(
    ("mode", "top", "expected"), [("unit", 1, 1), ("unit", 255, 1), ("unit", 65535, 1), ("standardize", 9, 1)]
)
def test_pixel_scaling(mode, top, expected):
    layer, images = hd.layers.PixelScaling(mode), np.array([0.0, top]).reshape(2, 1, 1, 1)
    layer.adapt(images)
    assert numpy(layer(images)).ravel().tolist() == [0 if mode == "unit" else -1, expected]


def test_debiased_statistics_are_a_weighted_mean_of_the_batches(rng):
    layer, batches = (
        hd.layers.FusedBatchNormalization(momentum=0.9, debias=True),
        rng.normal(3, 0.1, (3, 8, 2, 2, 4)),
    )
    for batch in batches:
        layer(batch, training=True)
    for found, statistic in ((layer.moving_mean, np.mean), (layer.moving_variance, np.var)):
        expected = np.average(statistic(batches, axis=(1, 2, 3)), axis=0, weights=[0.81, 0.9, 1])
        np.testing.assert_allclose(numpy(found), expected, rtol=1e-3)


LAYERS = {
    "CapsuleLength": ({}, (5, 4)),
    "FusedBatchNormalization": ({"momentum": 0.5, "debias": True}, (2, 2, 4)),
    "LevelWeights": ({"tree": tree_of(2, 3)}, (5,)),
    "PixelScaling": ({"mode": "unit"}, (2, 2, 1)),
    "PrimaryCapsules": ({"dim": 4}, (2, 2, 4)),
    "SecondaryCapsules": ({"num_capsules": 3, "dim": 2, "routings": 3}, (5, 4)),
    "SkipConnection": ({}, (5, 4)),
    "TunedConv2D": ({"filters": 3, "kernel_size": 3, "padding": "same"}, (2, 2, 4)),
}


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("name", [name for name in hd.layers.__all__ if name != "squash"])
def test_layer_works_in_a_plain_model(name, policy, rng, tmp_path):
    options, shape = LAYERS[name]
    layer = getattr(hd.layers, name)(**options, dtype=policy)
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    assert keras.saving.deserialize_keras_object(config).get_config() == layer.get_config()
    inputs = keras.Input(shape)
    hidden = keras.layers.Dense(shape[-1])(inputs)
    model = keras.Model(inputs, layer([hidden, hidden] if name == "SkipConnection" else hidden))
    x = rng.normal(size=(6, *shape)).astype("float32")
    before = numpy(model(x))
    assert before.shape[1:] == model.output_shape[1:]
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.fit(x, np.ones_like(before), batch_size=4, verbose=0)
    assert not np.array_equal(numpy(model(x)), before)
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(numpy(keras.saving.load_model(tmp_path / "m.keras")(x)), numpy(model(x)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hd.layers.PrimaryCapsules(8)(keras.Input((3, 3, 5))), "`dim=8` divides"),
        (lambda: hd.layers.SecondaryCapsules(3, 4)(keras.Input((3, 3, 5))), "Put PrimaryCapsules before"),
        (lambda: hd.layers.SecondaryCapsules(3, 4, routings=0), "`routings` must be a whole number"),
        (lambda: hd.layers.PixelScaling("zscore"), "standardize, unit"),
        (lambda: hd.layers.PixelScaling().adapt(np.array([1, np.nan])), "NaN"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
