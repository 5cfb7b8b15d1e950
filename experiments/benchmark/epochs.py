"""The seconds that an epoch of each recipe takes, and the time to the paper's accuracy that follows."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import median

import keras
import pandas as pd
from tabulate import tabulate

import hdcaps_tf as hd
from experiments import published, results, runner
from experiments.benchmark.plain import plain_hd_capsnet
from experiments.models import MODELS
from hdcaps_tf import device
from hdcaps_tf.common import Config


def measure(data: hd.data.Dataset, steps: int, rounds: int) -> Config:
    """Time both recipes on the same few images, at the batch sizes of a whole run, and scale to an epoch."""
    model = runner.build(MODELS["hd-capsnet"], data.tree, data.image_shape)
    paper, fast = hd.recipes.PaperRecipe(), hd.recipes.FastRecipe()
    batch_size = fast.plan(model, data, fast.epochs, False).batch_size
    part = data.subset(steps * batch_size)
    plain = plain_hd_capsnet(data.tree, data.image_shape, model.capsule_dims)
    # Whole batches only: a short one would cost the baseline a second trace.
    plain_part = part.train.subset(max(1, len(part.train) // paper.batch_size) * paper.batch_size)
    batches = plain_part.batches(paper.batch_size, paper.mixup, paper.shift)
    turns = []

    def take_plain_turn(epoch: int, logs: Config) -> None:
        start = time.perf_counter()
        plain.fit(batches, shuffle=False, verbose=0)
        seconds = {"plain": time.perf_counter() - start, "fast": logs["seconds"]}
        images = {"plain": len(plain_part), "fast": len(part.train)}
        turns.append({key: round(seconds[key] / images[key] * len(data.train), 1) for key in seconds})

    alternate = keras.callbacks.LambdaCallback(on_epoch_end=take_plain_turn)
    recipe = replace(fast, batch_sizes=(batch_size, batch_size))
    hd.train(model, part, recipe, rounds + 1, callbacks=[alternate], verbose=0)
    # The first turn traces the two models.
    timed = turns[1:]
    return {
        "environment": {**device.describe(), "policy": model.policy},
        "seed": 0,
        "train_size": len(data.train),
        "images_per_turn": len(part.train),
        "recipes": {"plain": asdict(paper), "fast": asdict(recipe)},
        "epoch_seconds": {key: median(turn[key] for turn in timed) for key in ("plain", "fast")},
        "turns": timed,
    }


def first_epoch_at(curve: pd.Series, accuracy: float) -> int | None:
    """The first epoch at which a curve, read to two decimals as the paper prints it, reaches `accuracy`."""
    return min(curve.index[curve.round(2) >= accuracy], default=None)


def markdown(timings: Sequence[Config]) -> str:
    """For each timed data set, the epochs and the time that each recipe needs, and their ratio."""
    rows = []
    for timing in timings:
        dataset, seconds = timing["dataset"], timing["epoch_seconds"]
        target = published.score(dataset)
        needed = first_epoch_at(published.curve(dataset), target) or math.nan
        row = [hd.datasets.info(dataset).title, f"{target:.2f}", _time(needed, seconds["plain"])]
        runs = results.committed(
            "table1", dataset=dataset, recipe="fast", model="hd-capsnet", train_size=timing["train_size"]
        )
        curves = [curve for curve in map(results.curve, runs) if curve.round(2).iloc[-1] >= target]
        if curves:
            curve, epochs_as_long = min(curves, key=len), needed * seconds["plain"] / seconds["fast"]
            passing = first_epoch_at(curve, target) or len(curve)
            row += [_time(len(curve), seconds["fast"]), f"**{epochs_as_long / len(curve):.1f}x**"]
            row.append(f"{epochs_as_long / passing:.1f}x (epoch {passing})")
        else:
            row += [f"not reached; {seconds['fast']:.0f} s an epoch", "", ""]
        rows.append(row)
    headers = ["Data set", "Fine accuracy (published)", "Paper's recipe, plain Keras", "Fast recipe", "Ratio"]
    return tabulate(rows, [*headers, "On first passing"], "pipe", disable_numparse=True)


def _time(epochs: float, seconds: float) -> str:
    return f"{epochs} x {seconds:.0f} s = {epochs * seconds / 60:.0f} min"
