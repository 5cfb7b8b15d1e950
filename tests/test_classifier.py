"""What `compile`, `fit`, `evaluate` and `predict` do for every classifier."""

import keras
import numpy as np
import pytest
import reference
from helpers import Tiny, numpy, random_data

import hdcaps_tf as hd
from hdcaps_tf import device

pytestmark = pytest.mark.both


@pytest.fixture
def still(tree):
    """A model that does not learn, its data, and each sample's loss worked out by hand."""
    model, (x, y) = Tiny(tree), random_data(tree, 37)
    model.adapt(x)
    model.compile(keras.optimizers.SGD(0.0), metrics=["accuracy"])
    losses = reference.hierarchical_losses(tree, tree.encode(y), numpy(model(x)), numpy(model.level_weights))
    return model, x, y, losses


class Slices(keras.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return tuple(array[16 * index : 16 * index + 16] for array in self.arrays)


def tf_data(*arrays):
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices(arrays).batch(16)


SOURCES = {
    "arrays": lambda x, y: {"x": x, "y": y, "batch_size": 16},
    "tf.data": lambda x, y: {"x": tf_data(x, y)},
    "PyDataset": lambda x, y: {"x": Slices(x, y)},
    "generator": lambda x, y: {"x": (batch for batch in Slices(x, y)), "shuffle": False},
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("soft", [False, True])
def test_class_weight_is_by_leaf(still, source, soft):
    model, x, y, losses = still
    arguments = SOURCES[source](x, model.tree.encode(y) if soft else y)
    history = model.fit(**arguments, class_weight={0: 0.5, 1: 3.0, 9: 7.0}, verbose=0).history
    weights = np.array([0.5, 3, 1, 1, 1, 1, 1, 1, 1, 7])[y]
    assert history["loss"][0] == pytest.approx(np.mean(losses * weights), rel=1e-3)


@pytest.mark.parametrize("soft", [False, True])
def test_sample_weight(still, soft, rng):
    model, x, y, losses = still
    labels, weights = model.tree.encode(y) if soft else y, rng.random(37)
    expected = pytest.approx(np.mean(losses * weights), rel=1e-3)
    assert model.fit(x, labels, 16, sample_weight=weights, verbose=0).history["loss"][0] == expected
    assert model.evaluate(x, labels, 16, sample_weight=weights, verbose=0)[0] == expected


@pytest.mark.parametrize("form", ["ids", "column", "soft", "paths"])
def test_accuracy_means_the_leaves_and_no_sample_is_lost(still, form):
    model, x, y, losses = still
    tree = model.tree
    forms = {"ids": y, "column": y[:, None], "soft": tree.encode(y), "paths": [tree.paths[-1][i] for i in y]}
    right = tree.split(numpy(model(x)))[-1].argmax(axis=-1) == y
    found = model.evaluate(x[..., 0], forms[form], batch_size=16, verbose=0)
    assert found == pytest.approx([losses.mean(), right.mean()], rel=1e-3)


def test_validation(still):
    model, x, y, losses = still
    for arguments in ({"validation_split": 0.25}, {"validation_data": (x[27:], y[27:])}):
        history = model.fit(x, y, class_weight={0: 9.0}, verbose=0, **arguments).history
        assert history["val_loss"][0] == pytest.approx(losses[27:].mean(), rel=1e-3)


@pytest.mark.parametrize("source", SOURCES)
def test_scaling_is_fixed_once_by_the_first_fit(tree, source):
    model, (x, y) = Tiny(tree), random_data(tree, 37)
    model.compile()
    model.fit(**SOURCES[source](x, y), verbose=0)
    assert int(model.optimizer.iterations) == 3
    model.fit(x // 2, y, verbose=0)
    assert [float(model.scaling.offset), float(model.scaling.divisor)] == pytest.approx([x.mean(), x.std()])


@pytest.mark.parametrize("scaling", ["standardize", "unit"])
def test_both_pixel_ranges_train_alike(tree, scaling):
    (x, y), losses = random_data(tree, 32), []
    for images in (x, x / 255):
        keras.utils.set_random_seed(0)
        model = Tiny(tree, scaling=scaling)
        model.compile()
        losses.append(model.fit(images, y, epochs=3, verbose=0).history["loss"])
    np.testing.assert_allclose(*losses, rtol=1e-4)


@pytest.mark.parametrize("xla", [False, True])
def test_changed_level_weights_act_on_the_next_step(still, xla):
    model, x, y, losses = still
    model.compile(keras.optimizers.SGD(0.0), jit_compile=xla)
    seen = []

    class Change(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            seen.append(logs["loss"])
            self.model.level_weights.assign([0.0, 0.0, 2.0])

    model.fit(np.tile(x, (2, 1, 1, 1)), np.tile(y, 2), 37, shuffle=False, callbacks=[Change()], verbose=0)
    changed = reference.hierarchical_losses(model.tree, model.tree.encode(y), numpy(model(x)), [0, 0, 2])
    assert seen == pytest.approx([losses.mean(), (losses.mean() + changed.mean()) / 2], rel=1e-3)


def test_one_loss_object_serves_two_models(tree):
    loss, first, second = hd.losses.HierarchicalLoss(tree, level_weights=[1, 2, 3]), Tiny(tree), Tiny(tree)
    first.compile(loss=loss)
    second.compile(loss=loss)
    first.level_weights.assign([4, 5, 6])
    assert [numpy(m.loss.level_weights).tolist() for m in (first, second)] == [[4, 5, 6], [1, 2, 3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, y: m.predict(np.zeros((2, 5, 4, 1))), r"\(n, 4, 4, 1\).*Resize"),
        (lambda m, x, y: m.fit(np.zeros((37, 4, 4, 3)), y), "takes 1 channel"),
        (lambda m, x, y: m.predict(x[0]), "Add a batch axis"),
        (lambda m, x, y: m.predict(x[:0]), "no images"),
        (lambda m, x, y: m.predict(["cat.png"]), "array of numbers"),
        (lambda m, x, y: m.fit(tf_data(x[:, :3], y)), "Resize"),
        (lambda m, x, y: m.fit(x, y + 1), "Label 10 .* is outside the tree"),
        (lambda m, x, y: m.fit(x, y, validation_data=(x, y - 1)), "Label -1 .* is outside the tree"),
        (
            lambda m, x, y: m.fit(x, y, class_weight={12: 1.0}),
            "`class_weight` must be leaf ids, 0 to 9. Received: 12",
        ),
        (lambda m, x, y: m.fit(x, np.eye(10)[y]), r"soft targets of shape \(n, 18\)"),
        (lambda m, x, y: m.predict(x * np.nan), "NaN or infinite pixels"),
        (lambda m, x, y: m.fit(x, y[1:]), "37 images and 36 labels"),
        (lambda m, x, y: m.fit(x), "labels `y` are missing"),
        (lambda m, x, y: Tiny(m.tree).fit(x, y), "compile"),
        (lambda m, x, y: m.compile(loss=hd.losses.HierarchicalLoss(hd.LabelTree.flat(18))), "same tree"),
    ],
)
def test_errors(still, call, message):
    with pytest.raises(ValueError, match=message):
        call(*still[:3])


@pytest.mark.skipif(not device.fused_kernels(), reason="XLA cannot stop a step")
@pytest.mark.parametrize(
    ("pixel", "label", "message"),
    [(0, 10, "A label is outside the tree"), (np.nan, 0, "NaN or infinite pixels")],
)
def test_a_bad_batch_in_a_stream_stops_before_any_update(tree, pixel, label, message):
    model, (x, y) = Tiny(tree), random_data(tree, 8)
    model.compile()
    model.adapt(x)
    x, before = x.astype("float32"), model.get_weights()
    x[3, 0, 0], y[3] = pixel, label
    with pytest.raises(Exception, match=message):
        model.fit(tf_data(x, y), verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_under_xla_a_bad_label_shows_in_the_loss_and_spares_the_weights(tree):
    model, (x, y) = Tiny(tree), random_data(tree, 8)
    model.compile(jit_compile=True)
    history = model.fit((batch for batch in [(x, y + 5)] * 2), steps_per_epoch=2, verbose=0).history
    assert np.isnan(history["loss"][0]) and all(np.isfinite(w).all() for w in model.get_weights())
