"""Several devices, workers and processes give what one device gives."""

import json
import os
import socket
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import replicas
from helpers import Normed, Tiny

from experiments import models, side_by_side, table1

pytestmark = pytest.mark.tensorflow
TABLE = "--quick --train-size 64 --epochs 1 --output"


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(models.MODELS, "hd-capsnet", replace(models.MODELS["hd-capsnet"], build=Normed))
        table1.main([*TABLE.split(), str(folder), "--models", "hd-capsnet"])
    return replicas.train(nullcontext, folder), pd.read_csv(folder / "table1_fmnist.csv")


def run(strategy, folder, environments):
    reports = [folder / f"{i}.json" for i in range(len(environments))]
    workers = [
        subprocess.Popen(
            [sys.executable, replicas.__file__, strategy, folder / "out", report], env=os.environ | env
        )
        for report, env in zip(reports, environments, strict=True)
    ]
    try:
        assert [worker.wait(400) for worker in workers] == [0] * len(workers)
    finally:
        for worker in workers:
            worker.kill()
    return [json.loads(report.read_text()) for report in reports]


def assert_as_alone(report, alone, folder):
    assert report["count"] == 2
    for name, expected in alone[0].items():
        for key, values in expected.items():
            # Each replica's level weights are compared with the one device's.
            found, values = np.broadcast_arrays(report["runs"][name][key], values)
            np.testing.assert_allclose(
                found, values, atol=5e-3 if name == "fast" else 2e-4, err_msg=f"{name} {key}"
            )
    pd.testing.assert_frame_equal(pd.read_csv(folder / "out/table1_fmnist.csv"), alone[1], atol=0.25)


def test_two_devices(alone, tmp_path):
    (report,) = run("mirrored", tmp_path, [{}])
    assert_as_alone(report, alone, tmp_path)
    first, second = report["runs"]["paper"]["level_weights"]
    assert first == second and first[0] != report["runs"]["paper"]["coarse_weight"][0]


def test_two_workers_of_which_only_the_chief_writes(alone, tmp_path):
    with socket.create_server(("localhost", 0)) as a, socket.create_server(("localhost", 0)) as b:
        cluster = {"worker": [f"localhost:{each.getsockname()[1]}" for each in (a, b)]}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    chief, other = run("multi-worker", tmp_path, [{"TF_CONFIG": json.dumps(task)} for task in tasks])
    assert_as_alone(chief, alone, tmp_path)
    assert chief["runs"] == other["runs"]
    assert len(chief["written"]) == 9 and not other["written"]


def test_workers_need_their_cluster(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    with pytest.raises(SystemExit, match="needs the variable TF_CONFIG"):
        table1.main(["--strategy", "multi-worker"])


def test_rows_side_by_side_give_the_same_table(tmp_path, monkeypatch, capfd):
    names, tables = ["hd-capsnet", "b-cnn"], []
    for name in names:
        monkeypatch.setitem(models.MODELS, name, replace(models.MODELS[name], build=Tiny, recipe=None))
    for folder, flags in (("one", []), ("two", ["--strategy", "side-by-side"])):
        table1.main([*TABLE.split(), str(tmp_path / folder), "--models", ",".join(names), *flags])
        tables.append(pd.read_csv(tmp_path / folder / "table1_fmnist.csv"))
    pd.testing.assert_frame_equal(*tables, atol=0.11)
    assert "B-CNN, seed 0: epoch 1/1" in capfd.readouterr().out


@pytest.mark.parametrize(("visible", "expected"), [("", ["0", "1"]), ("3,5", ["3", "5"])])
def test_each_worker_gets_one_of_the_visible_gpus(visible, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [place["gpu"] for place in side_by_side._places(2)] == expected
