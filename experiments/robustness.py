"""Train on digits that are only moved, and score digits under affine warps."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
from scipy import ndimage

import hdcaps_tf as hd
from experiments import published, results, tables
from experiments.models import LE, Paper
from experiments.options import QUICK_TEST_SIZE
from experiments.sheet import Sheet, number
from hdcaps_tf.common import Config
from hdcaps_tf.datasets import affnist

STOP_AT = 0.9923

_TITLES = {"affnist": "affNIST", "warped-mnist": "MNIST digits warped locally (not affNIST)"}
_HELD_OUT_SHARE = 1 / 6


def warp(digits: np.ndarray, seed: int = 0) -> np.ndarray:
    """Put each digit `(n, 28, 28, 1)` on a 40x40 canvas under a random affine map.

    It turns by up to 20 degrees, shears by up to 0.2, scales each axis by 0.8 to 1.2 and moves by up to
    6 pixels.
    """
    rng, size = np.random.default_rng(seed), affnist.SIZE
    warped = np.zeros((len(digits), size, size), digits.dtype)
    for image, digit in zip(warped, digits[..., 0], strict=True):
        angle, shear = np.radians(rng.uniform(-20, 20)), rng.uniform(-0.2, 0.2)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        back = np.linalg.inv(np.diag(rng.uniform(0.8, 1.2, 2)) @ [[1, 0], [shear, 1]] @ turn)
        centre = (size - 1) / 2 + rng.uniform(-6, 6, 2)
        ndimage.affine_transform(
            digit, back, (np.array(digit.shape) - 1) / 2 - back @ centre, output=image, order=1
        )
    return warped[..., None]


def measure(options: Namespace, paper: Paper) -> list[Config]:
    """Train each model until it arrives, then read the test set once. Both test sets share the runs."""
    data = _load(options)
    test = data.subset(None, QUICK_TEST_SIZE if options.quick else None).test
    assert test is not None
    moved = data.holding_out(round(_HELD_OUT_SHARE * len(data.train)))
    runs = [
        replace(run, dataset="moved-mnist", scored_on="validation", until=STOP_AT)
        for run in tables.plan(options, moved, paper)
    ]
    scored = []
    for run, result in zip(runs, tables.run_all(runs, options, options.output), strict=True):
        checkpoint = run.checkpoint(options.output)
        if len(checkpoint.history) > result["epochs"]:
            raise ValueError(
                f"{checkpoint.path} has {len(checkpoint.history)} epochs already. Ask for as many or more."
            )
        scores = keras.saving.load_model(checkpoint.path, compile=False).predict(test.images, 128, verbose=0)
        accuracy = hd.metrics.report(test.tree, test.labels, scores)["fine"]
        scored.append(
            {**result, "test_set": options.dataset, "test_size": len(test), "test_accuracy": accuracy}
        )
        results.write(
            options.output / f"{run.name}_{result['epochs']}-epochs_{options.dataset}.json", scored[-1]
        )
    return scored


def sheet(scored: Sequence[Config]) -> Sheet:
    """One row per model, in percent. The published numbers stand only beside affNIST itself."""
    test_set, rows = scored[0]["test_set"], []
    for name in dict.fromkeys(result["model"] for result in scored):
        seeds = [result for result in scored if result["model"] == name]
        held_out = pd.Series([100 * result["scores"]["fine"] for result in seeds])
        accuracy = pd.Series([100 * result["test_accuracy"] for result in seeds])
        rows.append(
            {
                "dataset": _TITLES[test_set],
                "model": LE.models[name].title,
                **{key: seeds[0][key] for key in ("trainable_params", "recipe", "train_size")},
                "epochs": np.mean([result["epochs"] for result in seeds]),
                "seeds": len(seeds),
                "held_out_accuracy": held_out.mean(),
                "arrived": bool(all(result["scores"]["fine"] >= STOP_AT for result in seeds)),
                "accuracy": accuracy.mean(),
                "accuracy_std": accuracy.std(),
                "published_accuracy": published.AFFNIST.get(name) if test_set == "affnist" else None,
            }
        )
    lines = [
        [
            row["model"],
            "yes" if row["arrived"] else "no",
            number(row["held_out_accuracy"]),
            number(row["accuracy"], row["accuracy_std"]),
            number(row["published_accuracy"]),
        ]
        for row in rows
    ]
    headers = ["Model", f"Reached {STOP_AT:.2%}", "Moved digits", "Test set", "Published"]
    budget = tables.describe(scored, scored[0]["test_size"])
    caption = f"{_TITLES[test_set]}, accuracy in percent. Measured {budget}"
    return Sheet(pd.DataFrame(rows), caption, headers, lines, text_columns=2)


def _load(options: Namespace) -> hd.data.Dataset:
    if options.dataset == "affnist":
        return hd.datasets.load("affnist", options.data_dir)
    digits = hd.datasets.load("mnist", options.data_dir)
    assert digits.test is not None
    (x, y), (test_x, test_y) = digits.train.arrays(), digits.test.arrays()
    return affnist.SOURCE.dataset([(affnist.on_canvas(x), y), (warp(test_x), test_y)])
