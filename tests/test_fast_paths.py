"""Each fast path against the stock layer or optimiser that it stands in for."""

from functools import partial

import keras
import numpy as np
import pytest
from helpers import gradients, numpy, random_data, relative_error, tree_of
from keras import ops

import hdcaps_tf as hd
from experiments.benchmark.plain import PlainCapsules, plain_hd_capsnet
from hdcaps_tf import device
from hdcaps_tf.layers import convolution, prepared
from hdcaps_tf.layers.fourier import Fourier
from hdcaps_tf.layers.patches import Patches
from hdcaps_tf.layers.winograd import Axis, Winograd

pytestmark = pytest.mark.both

# A GPU multiplies float32 in TensorFloat-32, which keeps ten bits.
# Without bfloat16 instructions, TensorFlow's own convolution sums its filter gradient in bfloat16.
TOLERANCE = {
    "float32": 2e-5 if device.on_cpu() else 5e-3,
    "mixed_bfloat16": 2e-2 if device.has_bfloat16() else 4e-2,
}
WINOGRAD_TOLERANCE = max(2e-4, TOLERANCE["float32"])


def assert_same_layer(fast, stock, x, rng, tolerance, training=True):
    fast.build(x.shape)
    stock.build(x.shape)
    weights = [w + rng.uniform(0, 0.02, w.shape) * rng.choice([-1, 1], w.shape) for w in stock.get_weights()]
    fast.set_weights(weights)
    stock.set_weights(weights)
    direction = rng.normal(size=stock(x).shape).astype("float32")

    def loss(output):
        return ops.sum(ops.cast(output, "float32") * direction)

    (found, found_gradients), (expected, expected_gradients) = (
        gradients(layer, x, loss, training) for layer in (fast, stock)
    )
    found = [found, *found_gradients, *fast.weights]
    for a, b in zip(found, [expected, *expected_gradients, *stock.weights], strict=True):
        assert relative_error(a, b) < tolerance


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 3), (4, 4), (7, 7), (8, 8), (2, 9), (5, 4)])
def test_fourier_convolution_equals_the_direct_one(size, rng):
    x, kernel = (ops.convert_to_tensor(rng.normal(size=s), "float32") for s in [(3, *size, 5), (3, 3, 5, 6)])
    for form in (Fourier(*size), Fourier(*size, transposed=True)):
        found = form.convolve(x, form.spectrum(kernel))
        assert relative_error(found, ops.conv(x, kernel, padding="same")) < TOLERANCE["float32"]


@pytest.mark.parametrize(
    "size", [(1, 1), (3, 3), (3, 12), (4, 4), (7, 7), (8, 8), (9, 2), (14, 16), (17, 27), (32, 32)]
)
def test_winograd_convolution_equals_the_direct_one(size, rng):
    x, kernel = (ops.convert_to_tensor(rng.normal(size=s), "float32") for s in [(3, *size, 5), (3, 3, 5, 6)])
    form = Winograd(*map(Axis, size))
    found = form.convolve(x, form.spectrum(kernel))
    assert relative_error(found, ops.conv(x, kernel, padding="same")) < WINOGRAD_TOLERANCE


@pytest.mark.parametrize(
    ("size", "taps", "strides", "slack"),
    [
        ((20, 20), (9, 9), (2, 2), 1),
        ((33, 9), (9, 5), (2, 1), 1),
        ((21, 30), (6, 7), (2, 3), 1),
        ((24, 24), (9, 9), (2, 2), 2.5),  # twelve points each way: the least exact tile
    ],
)
def test_wide_winograd_convolution_equals_the_direct_one(size, taps, strides, slack, rng):
    x, kernel = (ops.convert_to_tensor(rng.normal(size=s), "float32") for s in [(3, *size, 5), (*taps, 5, 6)])
    form = Winograd(*map(Axis, size, taps, strides, (0, 0), strict=True))
    found = form.convolve(x, form.spectrum(kernel))
    assert relative_error(found, ops.conv(x, kernel, strides)) < slack * WINOGRAD_TOLERANCE


@pytest.mark.skipif(not device.on_cpu(), reason="a GPU has only the direct form")
@pytest.mark.parametrize(("stride", "users"), [(2, 2), (1, 1)])
def test_convolutions_share_a_transform_only_where_it_is_the_same(stride, users, rng, monkeypatch):
    x, shared, calls = rng.normal(size=(16, 13, 14, 48)).astype("float32"), convolution.SharedTransform(), []
    multiply = Winograd.multiply
    monkeypatch.setattr(Winograd, "multiply", lambda *args: calls.append(args[1]) or multiply(*args))
    for layer in (hd.layers.TunedConv2D(48, 9, 2), hd.layers.TunedConv2D(3, 5, stride)):
        found = layer(x, training=True, shared=shared)
        assert relative_error(found, ops.conv(x, layer.kernel, layer.strides)) < WINOGRAD_TOLERANCE
    assert len(calls) == users and calls[0] is calls[-1]


@pytest.fixture
def forms(monkeypatch):
    """The class of each transformed convolution that runs, or is traced, during a test."""
    used = []
    monkeypatch.setattr(device, "batched_products_crawl", lambda: False)
    for form in (Fourier, Winograd, Patches):

        def spy(*args, form=form, convolve=form.convolve, **kwargs):
            used.append(form)
            return convolve(*args, **kwargs)

        monkeypatch.setattr(form, "convolve", spy)
    return used


@pytest.mark.parametrize("policy", TOLERANCE)
@pytest.mark.parametrize(
    ("shape", "options", "in_float32", "in_bfloat16"),
    [
        ((16, 7, 7, 64), {}, Winograd, Fourier),
        ((16, 3, 3, 64), {"use_bias": False}, Winograd, Fourier),
        ((16, 2, 2, 64), {}, Fourier, Fourier),
        ((8, 11, 17, 64), {}, Winograd, None),
        ((4, 7, 7, 64), {}, None, None),
        ((16, 7, 7, 64), {"strides": 2}, None, None),
        ((16, 7, 7, 64), {"padding": "valid"}, Winograd, None),
        ((8, 12, 19, 64), {"padding": "valid"}, Winograd, None),
        ((16, 13, 12, 64), {"padding": "valid", "kernel_size": 9, "strides": 2}, Winograd, Winograd),
        ((2, 13, 15, 64), {"padding": "valid", "kernel_size": 9, "strides": 3}, Patches, Patches),
        ((3, 8, 10, 64), {"padding": "valid", "kernel_size": (3, 2), "strides": (2, 3)}, Patches, Patches),
    ],
)
def test_tuned_convolution(policy, shape, options, in_float32, in_bfloat16, rng, forms):
    form = in_float32 if policy == "float32" else in_bfloat16
    options = {"filters": 72, "kernel_size": 3, "padding": "same", "activation": "tanh", **options}
    fast, stock = hd.layers.TunedConv2D(**options, dtype=policy), keras.layers.Conv2D(**options)
    tolerance = max(TOLERANCE[policy], WINOGRAD_TOLERANCE if form is Winograd else 0)
    assert_same_layer(fast, stock, rng.normal(size=shape).astype("float32"), rng, tolerance)
    assert forms == ([form] if form and device.on_cpu() else [])


@pytest.fixture
def crawling(monkeypatch):
    """Poses as a machine that needs convolutions by patches."""
    monkeypatch.setattr(device, "small_convolutions_crawl", lambda: True)


@pytest.mark.usefixtures("crawling")
@pytest.mark.parametrize("shape", [(1, 5, 7, 3), (3, 2, 6, 64)])
def test_convolution_by_patches(shape, rng, forms):
    fast, stock = (cls(8, 3, padding="same") for cls in (hd.layers.TunedConv2D, keras.layers.Conv2D))
    assert_same_layer(fast, stock, rng.normal(size=shape).astype("float32"), rng, TOLERANCE["float32"])
    assert forms == [Patches] * device.on_cpu()


@pytest.mark.usefixtures("crawling")
def test_a_single_image_under_any_other_kernel(rng):
    fast, stock = (cls(8, 5, 2) for cls in (hd.layers.TunedConv2D, keras.layers.Conv2D))
    assert_same_layer(fast, stock, rng.normal(size=(1, 9, 7, 3)).astype("float32"), rng, TOLERANCE["float32"])


@pytest.mark.parametrize("policy", TOLERANCE)
@pytest.mark.parametrize(("training", "trainable"), [(True, True), (False, True), (True, False)])
def test_fused_batch_normalization(policy, training, trainable, rng):
    fast = hd.layers.FusedBatchNormalization(momentum=0.5, trainable=trainable, dtype=policy)
    stock = keras.layers.BatchNormalization(momentum=0.5, trainable=trainable)
    x = rng.normal(1, 2, size=(3, 2, 2, 16)).astype("float32")
    assert_same_layer(fast, stock, x, rng, TOLERANCE[policy], training)


@pytest.mark.parametrize("policy", TOLERANCE)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("input_dim", "dim"), [(8, 16), (4, 16), (16, 8), (6, 6)])
def test_routing_by_matrix_products(policy, training, input_dim, dim, rng):
    fast = hd.layers.SecondaryCapsules(5, dim, dtype=policy)
    x = rng.normal(size=(6, 40, input_dim)).astype("float32")
    assert_same_layer(fast, PlainCapsules(5, dim), x, rng, TOLERANCE[policy], training)


@pytest.mark.parametrize("routings", [1, 3])
def test_joined_gradient_with_other_iteration_counts(routings, rng):
    layer, x = hd.layers.SecondaryCapsules(5, 4, routings), rng.normal(size=(3, 9, 6)).astype("float32")
    layer.build(x.shape)
    joined, plain = (
        gradients(layer, x, lambda v: ops.sum(ops.sin(v)), training)[1] for training in (True, False)
    )
    for a, b in zip(joined, plain, strict=True):
        assert relative_error(a, b) < TOLERANCE["float32"]


@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.1, "clipnorm": 1.0, "beta_2": 0.9, "epsilon": 1e-2}]
)
def test_fused_adam(options, rng):
    start = rng.normal(size=(7, 5)).astype("float32")
    steps = rng.normal(size=(6, 7, 5)).astype("float32")
    moves = []
    for optimizer in (hd.optimizers.FusedAdam(0.1, **options), keras.optimizers.Adam(0.1, **options)):
        variable = keras.Variable(start)
        for step in steps:
            optimizer.apply([ops.convert_to_tensor(step)], [variable])
        moves.append(numpy(variable) - start)
    assert relative_error(*moves) < 1e-4


def test_fused_adam_takes_an_embedding(rng):
    weights = []
    for optimizer in (hd.optimizers.FusedAdam(0.1), keras.optimizers.Adam(0.1)):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Embedding(5, 2), keras.layers.Flatten()])
        model.compile(optimizer, "mse")
        model.fit(np.array([[1], [3]]), np.ones((2, 2)), epochs=3, verbose=0, shuffle=False)
        weights.append(model.get_weights()[0])
    np.testing.assert_allclose(*weights, atol=1e-5)


@pytest.fixture(scope="module")
def twins():
    """The plain model, and a function that builds ours with the same weights."""
    tree, shape = tree_of(2, 5, 9), (20, 16, 3)
    keras.utils.set_random_seed(0)
    plain = plain_hd_capsnet(tree, shape, (32, 16, 8))
    x, y = random_data(tree, 32, shape)
    for layer in plain.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    plain(x.astype("float32"), training=True)
    weights = [numpy(w) for w in plain.weights]

    def build(precision):
        plain.set_weights(weights)
        model = hd.HDCapsNet(tree, shape, precision=precision)
        own = [
            w
            for layer in model.layers
            if layer.name not in ("scaling", "scores")
            for w in layer.weights
            if w.name != "updates"
        ]
        for variable, value in zip(own, weights, strict=True):
            variable.assign(value)
        return model

    return plain, build, x, y


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 5 * TOLERANCE["float32"]), ("mixed_bfloat16", 0.05)]
)
def test_whole_model_predicts_like_plain_keras(twins, precision, tolerance):
    plain, build, x, _ = twins
    model = build(precision)
    expected = plain.predict(x, verbose=0)
    for found in (
        model.predict(x, 16, verbose=0),
        model.predict(x, 32, verbose=0),
        model.predict_on_batch(x),
    ):
        assert relative_error(found, expected) < tolerance


def test_whole_model_updates_like_plain_keras(twins):
    plain, build, x, y = twins
    model = build("float32")
    moves, losses = [], []
    for each in (model, plain):
        before = [numpy(w) for w in each.trainable_weights]
        each.compile(keras.optimizers.SGD(1.0), hd.losses.HierarchicalLoss(model.tree))
        losses.append(np.ravel(each.train_on_batch(x, y))[0])
        moves.append([numpy(w) - b for w, b in zip(each.trainable_weights, before, strict=True)])
    assert losses[0] == pytest.approx(losses[1], rel=5 * TOLERANCE["float32"])
    # A ReLU or a pooling window that rounding tips the other way changes a gradient by a visible step.
    assert max(relative_error(a, b) for a, b in zip(*moves, strict=True)) < (0.08 if device.on_cpu() else 0.2)


@pytest.mark.tensorflow
@pytest.mark.skipif(not device.on_cpu(), reason="a GPU has only the direct form")
def test_the_form_follows_the_batch_size_of_each_call(twins, forms):
    _, build, x, y = twins
    model = build("float32")
    model.compile()
    for size, transformed in [(2, False), (16, True), (3, False)]:
        for call in (partial(model.predict, x), partial(model.fit, x[: 2 * size], y[: 2 * size])):
            forms.clear()
            call(batch_size=size, verbose=0)
            assert bool({Fourier, Winograd} & set(forms)) == transformed


@pytest.mark.tensorflow
@pytest.mark.skipif(not device.on_cpu(), reason="a GPU has only the direct form")
def test_a_single_image_is_recognised_after_other_batch_sizes(twins, crawling, forms):
    _, build, x, _ = twins
    model = build("float32")
    model.predict(x[:2], verbose=0)
    together = model.predict(x[:3], verbose=0)
    assert Patches not in forms
    np.testing.assert_allclose(model.predict(x[:1], verbose=0), together[:1], atol=1e-5)
    assert forms.count(Patches) == 8


@pytest.mark.skipif(not device.on_cpu(), reason="weights are prepared only on a CPU")
@pytest.mark.parametrize(
    ("shape", "transformed"), [((64, 7, 7, 256), True), ((16, 7, 7, 256), False), ((64, 28, 28, 64), False)]
)
def test_without_onednn_prediction_transforms_only_large_products(shape, transformed, monkeypatch):
    monkeypatch.setattr(device, "batched_products_crawl", lambda: True)
    layer = hd.layers.TunedConv2D(shape[-1], 3, padding="same")
    layer.build(shape)
    assert (layer.prepare(True, shape[0]) is not None) == transformed


@pytest.mark.tensorflow
@pytest.mark.skipif(not device.on_cpu(), reason="weights are prepared only on a CPU")
def test_prepared_weights_are_used_and_never_stale(twins):
    _, build, x, _ = twins
    model = build("mixed_bfloat16")
    assert len(prepared.prepare_all(model, reused=True)) >= 3
    before = model.predict(x, 16, verbose=0)
    for name in ("block4_conv2", "capsules1", "capsules3"):
        kernel = model.get_layer(name).kernel
        kernel.assign(ops.flip(kernel, axis=-1) * 1.5)
        after = model.predict(x, 16, verbose=0)
        assert relative_error(after, model(x)) < 0.05
        assert np.abs(after - before).max() > 0.01
        before = after
