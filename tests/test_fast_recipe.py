from functools import partial

import keras
import numpy as np
import pytest
from helpers import numpy, random_data, relative_error, tree_of
from keras import ops
from scipy.special import log_softmax, logsumexp

import hdcaps_tf as hd
from hdcaps_tf import device
from hdcaps_tf.optimizers import Muon, WarmupLinearDecay, orthogonalize

pytestmark = pytest.mark.both

TOLERANCE = 0.05 if device.has_bfloat16() else 1e-4


def by_svd(matrix, steps=3):
    u, s, vt = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(steps):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return u * s @ vt


@pytest.mark.parametrize("shape", [(90, 32), (32, 90)])
def test_orthogonalize_acts_on_the_singular_values(shape, rng):
    matrix = rng.normal(size=shape).astype("float32")
    assert relative_error(orthogonalize(ops.convert_to_tensor(matrix), 3), by_svd(matrix)) < TOLERANCE
    assert not numpy(orthogonalize(ops.zeros(shape), 3)).any()


def test_muon_equals_a_loop_on_kernels_and_adam_elsewhere(rng):
    shapes = [
        ("kernel", (3, 3, 8, 32)),
        ("kernel", (3, 3, 3, 32)),
        ("matrices", (8, 8, 8, 8)),
        ("bias", (5,)),
    ]
    starts = [rng.normal(size=shape).astype("float32") for _, shape in shapes]
    ours, stock = (
        [keras.Variable(s, name=n) for s, (n, _) in zip(starts, shapes, strict=True)] for _ in range(2)
    )
    muon, adam = Muon(0.2, adam_ratio=0.1), keras.optimizers.Adam(0.02, beta_2=0.99)
    kernel, velocity = starts[0], 0
    for _ in range(3):
        gradients = [rng.normal(size=shape).astype("float32") for _, shape in shapes]
        muon.apply([ops.convert_to_tensor(g) for g in gradients], ours)
        adam.apply([ops.convert_to_tensor(g) for g in gradients], stock)
        velocity = 0.7 * velocity + gradients[0]
        step = by_svd((gradients[0] + 0.7 * velocity).reshape(72, 32)).reshape(kernel.shape)
        kernel = kernel * 32**0.5 / np.linalg.norm(kernel) - 0.2 * step
    assert relative_error(ours[0], kernel) < TOLERANCE / 2
    for a, b in zip(ours[1:], stock[1:], strict=True):
        np.testing.assert_allclose(numpy(a), numpy(b), atol=1e-5)


def test_muon_follows_advice_to_centre_a_kernel_of_few_channels(rng):
    start, gradient = rng.normal(1, size=(2, 5, 5, 1, 8)).astype("float32")
    kernel = keras.Variable(start, name="kernel")
    hd.optimizers.advise(kernel, orthogonal=True, centred=True)
    Muon(0.2, rescale=False).apply([ops.convert_to_tensor(gradient)], [kernel])
    columns = gradient.reshape(25, 8)
    step = by_svd(columns - columns.mean(axis=0)).reshape(start.shape)
    assert relative_error(start - numpy(kernel), 0.2 * step) < TOLERANCE


@pytest.mark.parametrize("rescale", [True, False])
def test_muon_starts_capsule_matrices_at_their_working_size(rescale, rng):
    layer = hd.layers.SecondaryCapsules(100, 4)
    layer.build((1, 50, 6))
    size, start = 30 * 100 / (50 * 6 * 2), numpy(layer.kernel)
    stock = keras.Variable(start * size / np.sqrt(np.mean(start**2)) if rescale else start)
    muon = Muon(0.2, adam_ratio=0.1, rescale=rescale)
    adam = keras.optimizers.Adam(0.02 * (size / 0.1 if rescale else 1), beta_2=0.99)
    for gradient in rng.normal(size=(3, *start.shape)).astype("float32"):
        muon.apply([ops.convert_to_tensor(gradient)], [layer.kernel])
        adam.apply([ops.convert_to_tensor(gradient)], [stock])
    assert relative_error(layer.kernel, stock) < 1e-4


def test_the_consistency_term_equals_a_loop(rng):
    tree = tree_of(2, 3, 7)
    lengths, targets = rng.random((4, 12)), tree.encode(np.arange(4))
    targets[0] = 0
    expected = np.zeros(4)
    for row in (1, 2, 3):
        logits = tree.split(10 * lengths[row])
        for level in (0, 1):
            leaves = (logits[2][tree.ancestors[:, level] == node] for node in range(tree.sizes[level]))
            expected[row] += 3 * np.var([logsumexp(each) for each in leaves] - logits[level]) / 2
    on, off = (hd.losses.LevelCrossEntropy(tree, consistency_weight=w, reduction=None) for w in (3, 0))
    np.testing.assert_allclose(numpy(on(targets, lengths) - off(targets, lengths)), expected, 1e-4)


def test_the_schedule():
    schedule = WarmupLinearDecay(9.0, steps=10, warmup=0.2)
    assert [float(schedule(step)) for step in range(12)] == pytest.approx(
        [4.5, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0]
    )


@pytest.mark.parametrize("scale", [10.0, None])
def test_cross_entropy_equals_a_loop(scale, rng):
    tree = tree_of(2, 5)
    lengths, targets = rng.random((6, 7)), tree.encode(np.arange(6) % 5)
    targets[0, 2:] = 0
    logs = [log_softmax(10 * level, axis=-1) for level in tree.split(lengths)]
    expected = sum(
        weight * t.any(axis=-1) * -(0.9 * (t * log).sum(axis=-1) + 0.1 * log.mean(axis=-1))
        for weight, t, log in zip((0.3, 0.7), tree.split(targets), logs, strict=True)
    )
    loss = hd.losses.LevelCrossEntropy(tree, scale, level_weights=[0.3, 0.7], reduction=None)
    np.testing.assert_allclose(
        numpy(loss(targets, lengths if scale else np.exp(np.hstack(logs)))), expected, 1e-5
    )


@pytest.mark.parametrize("xla", [False, True])
def test_muon_and_the_loss_in_a_plain_model_save_and_resume(xla, tree, tmp_path):
    convolutions = [keras.layers.Conv2D(8, 3, padding="same") for _ in range(2)]
    head = [hd.layers.PrimaryCapsules(8), hd.layers.SecondaryCapsules(18, 4), hd.layers.CapsuleLength()]
    model = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Rescaling(1 / 255), *convolutions, *head])
    loss = hd.losses.LevelCrossEntropy(tree, consistency_weight=1)
    model.compile(Muon(WarmupLinearDecay(0.1, 30)), loss, jit_compile=xla)
    x, y = random_data(tree, 16)
    first = model.fit(x, y, epochs=10, shuffle=False, verbose=0).history["loss"]
    model.save(tmp_path / "m.keras")
    models = (model, keras.saving.load_model(tmp_path / "m.keras"))
    unbroken, resumed = (m.fit(x, y, epochs=5, shuffle=False, verbose=0).history["loss"] for m in models)
    assert resumed == pytest.approx(unbroken, rel=1e-5)
    assert resumed[-1] < first[-1] < first[0]


@pytest.mark.parametrize("count", [3, 500, 50_001, 500_000])
def test_batches_follow_from_the_size_of_the_data(count):
    tree = tree_of(2, 4)
    data = hd.data.Dataset(hd.data.Split(tree, np.zeros((count, 1, 1), "uint8"), np.zeros(count)))
    plan = hd.recipes.FastRecipe().plan(hd.SoftmaxHeads(tree, (16, 16, 1)), data, 10, False)
    assert min(count, 14) <= plan.batch_size <= 512
    assert (count % plan.batch_size or plan.batch_size) >= plan.batch_size / 4
    assert not plan.augmentation["flip"] and not plan.extendable


@pytest.mark.tensorflow
@pytest.mark.parametrize(("cls", "epochs", "floor"), [(hd.HDCapsNet, 2, 0.65), (hd.SoftmaxHeads, 1, 0.5)])
def test_500_images_train_well(cls, epochs, floor, sample, tmp_path):
    model = cls(sample.tree, sample.image_shape)
    hd.train(model, sample.subset(500), "fast", epochs, checkpoint_dir=tmp_path, verbose=0)
    loaded = keras.saving.load_model(tmp_path / "checkpoint.keras")
    scores = loaded.predict(sample.test.images, verbose=0)
    assert hd.metrics.report(sample.tree, sample.test.labels, scores)["fine"] > floor
    with pytest.raises(ValueError, match="would learn nothing"):
        loaded.fit(*sample.test.arrays())


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (
            hd.recipes.FastRecipe,
            {"muon_rate": 0, "adam_rate": np.nan, "steps_per_epoch": -5, "batch_sizes": 32},
        ),
        (hd.recipes.FastRecipe, {"batch_sizes": (512, 16), "level_growth": -1, "scale": None}),
        (Muon, {"learning_rate": -1.0, "adam_ratio": np.nan, "momentum": 1.5}),
        (partial(WarmupLinearDecay, peak=0.1, steps=10), {"peak": -1, "warmup": 2}),
        (partial(hd.losses.LevelCrossEntropy, tree_of(2)), {"scale": "a", "consistency_weight": -1}),
    ],
)
def test_a_bad_setting_is_named(make, settings):
    for name, value in settings.items():
        with pytest.raises(ValueError, match=f"`{name}` must"):
            make(**{name: value})
