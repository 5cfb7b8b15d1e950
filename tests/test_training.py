import os

import keras
import numpy as np
import pytest
from helpers import Tiny, random_data, tree_of

import hdcaps_tf as hd
from hdcaps_tf.checkpoint import Checkpoint


@pytest.fixture
def data(tree):
    return hd.data.Dataset(hd.data.Split(tree, *random_data(tree, 150)), mirror=True)


def run(data, epochs, folder=None, **options):
    keras.utils.set_random_seed(0)
    model = Tiny(data.tree)
    history = hd.train(model, data, epochs=epochs, checkpoint_dir=folder, verbose=0, **options).history
    del history["seconds"]
    return model, history


def interrupt_in(epoch):
    def stop(current, logs):
        if current == epoch:
            raise KeyboardInterrupt

    return keras.callbacks.LambdaCallback(on_epoch_end=stop)


def assert_same_run(found, expected):
    assert found[1].keys() == expected[1].keys()
    for key, values in expected[1].items():
        np.testing.assert_allclose(found[1][key], values, rtol=1e-5, err_msg=key)
    for a, b in zip(found[0].get_weights(), expected[0].get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_the_papers_schedule(data):
    model, history = run(data, 12)
    np.testing.assert_allclose(history["learning_rate"], [0.001] * 10 + [0.00095, 0.0009025], rtol=1e-5)
    assert int(model.optimizer.iterations) == 12 * 3
    squeezed = run(data, 4, scale_schedule=True)[1]["learning_rate"]
    np.testing.assert_allclose(squeezed, 0.001 * 0.95 ** np.array([0, 16, 41, 66]), rtol=1e-5)


@pytest.mark.parametrize("recipe", hd.recipes.RECIPES)
@pytest.mark.both
def test_a_resumed_run_equals_an_unbroken_one(data, recipe, tmp_path):
    options = {"recipe": recipe, "validation": data.train.subset(20)}
    with pytest.raises(KeyboardInterrupt):
        run(data, 4, tmp_path, callbacks=[interrupt_in(2)], **options)
    assert len(Checkpoint(tmp_path).history) == 2
    unbroken = run(data, 4, **options)
    for _ in ("resumed", "already finished"):
        assert_same_run(run(data, 4, tmp_path, **options), unbroken)
    assert_same_run((keras.saving.load_model(tmp_path / "checkpoint.keras"), unbroken[1]), unbroken)


@pytest.mark.both
def test_several_steps_at_once_equal_single_steps(data, monkeypatch):
    recipe = hd.recipes.PaperRecipe(batch_size=16)  # Two calls of four steps, a single step and a short one.
    expected = run(data, 3, recipe=recipe)
    monkeypatch.setattr(hd.device, "steps_per_execution", lambda steps: 4)
    found = run(data, 3, recipe=recipe)
    assert found[0].steps_per_execution == 4
    assert_same_run(found, expected)


def test_a_finished_run_can_be_extended(data, tmp_path):
    run(data, 2, tmp_path)
    assert_same_run(run(data, 4, tmp_path), run(data, 4))
    with pytest.raises(ValueError, match="has 4 epochs already"):
        run(data, 3, tmp_path)


def test_other_settings_never_reuse_a_run(data, tmp_path):
    run(data, 2, tmp_path, scale_schedule=True)
    saved = (tmp_path / "checkpoint.keras").read_bytes()
    for changes, message in [
        ({"epochs": 3}, "was 2 and is now 3.*cannot be extended"),
        ({"seed": 1}, "seed was 0"),
        ({"data": data.subset(100)}, "data was"),
        ({"recipe": hd.recipes.PaperRecipe(mixup=0)}, "recipe.mixup was 0.2"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(**{"data": data, "epochs": 2, "folder": tmp_path, "scale_schedule": True, **changes})
    assert (tmp_path / "checkpoint.keras").read_bytes() == saved


def test_a_failed_save_or_a_nan_keeps_the_last_checkpoint(data, tmp_path, monkeypatch):
    def poison(epoch, logs):
        callback.model.level_weights.assign([np.nan] * 3)

    def fill_the_disk(self, path):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    run(data, 1, tmp_path)
    callback = keras.callbacks.LambdaCallback(on_epoch_begin=poison)
    with pytest.raises(FloatingPointError, match="nan in epoch 2"):
        run(data, 2, tmp_path, callbacks=[callback])
    monkeypatch.setattr(Tiny, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        run(data, 2, tmp_path)
    assert len(Checkpoint(tmp_path).history) == 1
    assert [path.name for path in tmp_path.glob("*.keras")] == ["checkpoint.keras"]


def test_a_busy_or_damaged_folder(data, tmp_path):
    with Checkpoint(tmp_path).claimed({}), pytest.raises(ValueError, match="Another run is using"):
        run(data, 1, tmp_path)
    run(data, 1, tmp_path)
    os.truncate(tmp_path / "checkpoint.keras", 1000)
    with pytest.raises(ValueError, match="is damaged"):
        run(data, 2, tmp_path)


def test_errors(data):
    with pytest.raises(ValueError, match="Choose from: paper"):
        run(data, 1, recipe="slow")
    with pytest.raises(ValueError, match="The trees differ: the model has"):
        hd.train(Tiny(tree_of(2, 10)), data)
    with pytest.raises(TypeError, match="must be a Dataset"):
        hd.train(Tiny(data.tree), data.train.arrays())
