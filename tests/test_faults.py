"""Kills, full disks, closed folders, NaN and hostile files."""

import json
import os
import resource
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import Tiny, TinyDecoding, random_data, tree_of

import hdcaps_tf as hd
from experiments import models, results, table1
from hdcaps_tf import memory
from hdcaps_tf.checkpoint import Checkpoint

TABLE = "--quick --models hd-capsnet --train-size 128 --epochs 3 --output"
# Sends itself a signal once the second checkpoint is written in part, and before it has its name.
VICTIM = """
import os, signal, sys
from dataclasses import replace
from helpers import Tiny
from experiments import models, table1

def save(model, path, save=Tiny.save):
    save(model, path)
    if path.with_name("checkpoint.keras").exists():
        os.truncate(path, 500)
        os.kill(os.getpid(), int(sys.argv[1]))

# A job in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
Tiny.save = save
models.MODELS["hd-capsnet"] = replace(models.MODELS["hd-capsnet"], build=Tiny)
table1.main(sys.argv[2:])
"""


@pytest.fixture
def table(monkeypatch):
    def run(folder):
        table1.main([*TABLE.split(), str(folder)])
        (path,) = folder.glob("*.json")
        return [{**logs, "seconds": 0} for logs in results.read(path)["history"]]

    monkeypatch.setitem(models.MODELS, "hd-capsnet", replace(models.MODELS["hd-capsnet"], build=Tiny))
    return run


@pytest.fixture
def data():
    tree = tree_of(3)
    return hd.data.Dataset(hd.data.Split(tree, *random_data(tree, 16)))


def train(data, epochs, folder, **options):
    keras.utils.set_random_seed(0)
    model = TinyDecoding(data.tree, dropout=0.5)
    return hd.train(model, data, epochs=epochs, checkpoint_dir=folder, verbose=0, **options).history["loss"]


def test_ctrl_c_then_kill_9_while_writing_resume_to_the_unbroken_result(table, tmp_path):
    def stopped_by(number):
        command = [sys.executable, "-c", VICTIM, str(number.value), *TABLE.split(), tmp_path / "broken"]
        return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=False)

    interrupted = stopped_by(signal.SIGINT)
    assert interrupted.returncode == 130 and "Traceback" not in interrupted.stderr
    assert "Repeat the command to resume" in interrupted.stderr
    assert "epoch 1/3" in interrupted.stdout and "epoch 2/3" not in interrupted.stdout
    assert stopped_by(signal.SIGKILL).returncode == -9
    (folder,) = (tmp_path / "broken/runs").iterdir()
    assert len(list(folder.glob("*.keras"))) == 2 and len(Checkpoint(folder).history) == 1
    for found, expected in zip(table(tmp_path / "broken"), table(tmp_path / "unbroken"), strict=True):
        assert found == pytest.approx(expected, abs=1e-5)
    assert len(list(folder.glob("*.keras"))) == 1


@pytest.mark.both
def test_a_resumed_run_drops_the_same_capsules(data, tmp_path):
    train(data, 1, tmp_path)
    np.testing.assert_allclose(train(data, 3, tmp_path), train(data, 3, None), rtol=1e-6)


def test_other_test_images_never_reuse_a_runs_scores(table, tmp_path, monkeypatch, sample):
    table(tmp_path)
    other = hd.data.Split(sample.tree, 255 - sample.test.images, sample.test.labels)
    monkeypatch.setattr(hd.datasets, "sample", lambda: replace(sample, test=other))
    with pytest.raises(SystemExit, match="scored_data was"):
        table(tmp_path)


def test_writes_that_fail_lose_nothing(data, tmp_path):
    def fails(message):
        with pytest.raises(OSError, match=rf"Cannot write .*checkpoint\.keras: {message}"):
            train(data, 2, tmp_path)

    train(data, 1, tmp_path)
    saved, limits, user = (
        (tmp_path / "checkpoint.keras").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
        os.geteuid(),
    )
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved) // 2, limits[1]))
        fails("File too large. Free some space")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    checkpoint = Checkpoint(tmp_path)
    (tmp_path / ".lock").unlink(missing_ok=True)
    tmp_path.chmod(0o555)
    try:
        os.seteuid(user or 65534)  # Root may write anywhere.
        with pytest.raises(PermissionError, match="Allow writing there"), checkpoint.claimed({}):
            pass
        with pytest.raises(PermissionError, match="Allow writing there"):
            results.write(tmp_path / "result.json", {})
    finally:
        os.seteuid(user)
        tmp_path.chmod(0o755)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved]


def test_a_flipped_byte_in_a_checkpoint_is_found(data, tmp_path):
    train(data, 1, tmp_path)
    content = bytearray((tmp_path / "checkpoint.keras").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "checkpoint.keras").write_bytes(content)
    with pytest.raises(ValueError, match="is damaged"):
        train(data, 2, tmp_path)


def test_weights_ruined_by_an_epochs_last_step_are_not_saved(data, tmp_path):
    def ruin(batch, logs):
        weight = callback.model.trainable_weights[0]
        weight.assign(weight * np.nan)

    train(data, 1, tmp_path)
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=ruin)
    with pytest.raises(FloatingPointError, match="A weight became NaN or infinite in epoch 2"):
        train(data, 2, tmp_path, callbacks=[callback])
    assert len(Checkpoint(tmp_path).history) == 1


@pytest.mark.both
@pytest.mark.filterwarnings("ignore:The confidences")
def test_nan_pixels_get_no_answer(data):
    images, model = data.train.images.astype("float32"), Tiny(data.tree)
    images[3, 0, 0] = np.nan
    for source in (images, ((batch,) for batch in [images])):
        with pytest.raises(Exception, match="NaN"):
            model.classify(source)


def test_a_model_file_runs_no_code_and_writes_nowhere(tmp_path):
    ran, outside = str(tmp_path / "ran"), tmp_path / "outside"
    trap = keras.layers.Lambda(lambda x, path=ran: (open(path, "w").close(), x)[1], output_shape=(4, 4, 1))  # noqa: PTH123
    model = hd.SoftmaxHeads(tree_of(3), (4, 4, 1), backbone=keras.Sequential([keras.Input((4, 4, 1)), trap]))
    model.save(tmp_path / "trap.keras")
    Path(ran).unlink(missing_ok=True)
    with pytest.raises(ValueError, match="arbitrary code"):
        hd.workflow.load(tmp_path / "trap.keras")
    assert not Path(ran).exists()

    Tiny(tree_of(3)).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras", "a") as archive:
        for name in (str(outside), f"assets/{'../' * 20}{outside}"):
            archive.writestr(name, "escaped")
    hd.workflow.load(tmp_path / "model.keras")
    assert not outside.exists()


def test_a_damaged_result_file(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format_version": 1})[:-3])
    with pytest.raises(ValueError, match=r"result\.json is damaged"):
        results.read(tmp_path / "result.json")


def test_a_model_too_large_is_refused_before_its_capsules_exist(monkeypatch):
    monkeypatch.setattr(memory, "total", lambda: 10**9)
    monkeypatch.setattr(hd.layers.SecondaryCapsules, "build", lambda *_: pytest.fail("It allocated."))
    # The paper's model for CUB has 106.0 million weights, of which its trunk has 4.7.
    with pytest.raises(MemoryError, match=r"of 101,3\d\d,\d+ weights needs about 1\.2 GB.*smaller images"):
        hd.HDCapsNet(tree_of(39, 123, 200), (64, 64, 3), (64, 32, 16))


def test_training_that_cannot_fit_is_refused_before_the_optimiser_exists(data, monkeypatch):
    model = Tiny(data.tree)
    model.compile()
    for limit, fix in ((100, "narrower levels"), (20 * model.count_params() + 2000, "smaller batch")):
        monkeypatch.setattr(memory, "total", lambda limit=limit: limit)
        with pytest.raises(MemoryError, match=fix):
            model.fit(*data.train.arrays())
    assert not model.optimizer.built
