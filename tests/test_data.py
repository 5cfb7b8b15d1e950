import numpy as np
import pytest
from helpers import numpy, random_data
from scipy import ndimage

import hdcaps_tf as hd
from hdcaps_tf import device

pytestmark = pytest.mark.both

ATOL = 1e-3 if device.on_cpu() else 0.5


def collect(batches):
    """One pass, ended as Keras ends it."""
    x, y = (np.concatenate([numpy(part) for part in parts]) for parts in zip(*batches, strict=True))
    getattr(batches, "on_epoch_end", lambda: None)()
    return x, y


@pytest.fixture
def numbered(tree):
    """37 flat images, each as bright as its row number."""
    return hd.data.Split(tree, np.arange(37, dtype="uint8").repeat(20).reshape(37, 4, 5), np.arange(37) % 10)


def test_shifts_equal_scipy(rng):
    images, offsets = rng.uniform(0, 255, (4, 9, 12, 3)), rng.uniform(-3, 3, (4, 2))
    expected = [
        ndimage.shift(x, (*o, 0), order=1, mode="nearest") for x, o in zip(images, offsets, strict=True)
    ]
    np.testing.assert_allclose(numpy(hd.data.shift_images(images, offsets)), expected, atol=ATOL)


def test_each_pass_has_every_sample_once_in_a_new_order(numbered):
    batches = numbered.batches(16, shift=0.2)
    assert len(batches) == 3
    orders = []
    for x, y in (collect(batches), collect(batches)):
        orders.append(x[:, 0, 0, 0].round())
        assert sorted(orders[-1]) == list(range(37))
        np.testing.assert_array_equal(y, orders[-1] % 10)
    assert not np.array_equal(*orders)


def test_mixup_blends_images_and_targets_alike(tree):
    leaves = np.arange(4000) % 10
    x, y = collect(hd.data.Split(tree, leaves.reshape(-1, 1, 1), leaves).batches(500, mixup=0.2))
    fine = tree.split(y)[-1]
    np.testing.assert_allclose(x.ravel(), fine @ np.arange(10), atol=1e-4)
    np.testing.assert_allclose(y, fine @ tree.encode(np.arange(10)), atol=1e-5)
    # For w from Beta(0.2, 0.2), w(1 - w) has the mean 1/14; a tenth of the pairs share their class.
    assert np.mean(1 - (fine**2).sum(axis=-1)) == pytest.approx(0.9 * 2 / 14, abs=0.01)


def test_under_mixup_each_image_leads_one_blend(tree):
    leaves = np.arange(200) % 10
    _, y = collect(hd.data.Split(tree, leaves.reshape(-1, 1, 1), leaves).batches(50, mixup=0.2))
    assert np.bincount(tree.split(y)[-1].argmax(axis=-1)).tolist() == [20] * 10


@pytest.mark.parametrize("whole_pixels", [False, True])
def test_shifts_reach_their_fraction_of_each_axis(tree, whole_pixels):
    images = np.zeros((300, 21, 41))
    images[:, 10, 20] = 1
    x, _ = collect(
        hd.data.Split(tree, images, np.zeros(300)).batches(100, shift=0.1, whole_pixels=whole_pixels)
    )
    moves = np.array([ndimage.center_of_mass(image[..., 0]) for image in x]) - (10, 20)
    np.testing.assert_allclose([-moves.min(axis=0), moves.max(axis=0)], [[2.05, 4.05]] * 2, atol=0.15)
    assert np.isin(x, (0, 1)).all() == whole_pixels


def test_two_epochs_show_each_image_both_ways(tree):
    images, labels = random_data(tree, 20)
    split = hd.data.Split(tree, images, labels)
    first, second = (
        collect(split.batches(8, flip=True, shuffle=False, epoch=lambda e=e: e))[0] for e in (0, 1)
    )
    np.testing.assert_array_equal(first, second[:, :, ::-1])
    assert 0 < (first == images).all(axis=(1, 2, 3)).sum() < 20


def test_an_epoch_depends_only_on_the_seed_and_its_number(numbered):
    def images(seed, *epochs):
        batches = numbered.batches(16, 0.2, 0.1, seed, epoch=lambda: epochs[len(passes)])
        passes = []
        for _ in epochs:
            passes.append(collect(batches)[0])
        return passes[-1]

    np.testing.assert_array_equal(images(0, 0, 1, 2), images(0, 2))
    assert not np.array_equal(images(0, 0), images(1, 0))
    assert not np.array_equal(images(0, 0), images(0, 1))


def test_partition_keeps_proportions_and_shares_nothing(numbered):
    first, rest = numbered.partition(10)
    assert sorted([*first.images[:, 0, 0, 0], *rest.images[:, 0, 0, 0]]) == list(range(37))
    assert len(first) == 10 and len(set(first.labels)) >= 9
    assert (
        first.fingerprint() == numbered.subset(10).fingerprint() != numbered.subset(10, seed=1).fingerprint()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_size": 0}, "batch_size"), ({"shift": 2}, "fraction"), ({"mixup": -1}, "mixup")],
)
def test_errors(numbered, options, message):
    with pytest.raises(ValueError, match=message):
        numbered.batches(**{"batch_size": 4, **options})
