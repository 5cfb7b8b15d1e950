"""The papers' data sets as a user's files, taken through `hd.workflow`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import pandas as pd
from PIL import Image

import hdcaps_tf as hd
from experiments import results, runner
from experiments.sheet import number, table
from hdcaps_cli.progress import Progress
from hdcaps_tf import device
from hdcaps_tf.common import Config
from hdcaps_tf.files import write_text

_SPLITS = ("train", "test")


def measure(dataset: str, heads: Sequence[str], data_dir: Path | None, output: Path, **settings: Any) -> None:
    """Train and evaluate each head, and write a result file for each."""
    train, test = (_bird_tables if dataset == "cub" else _folders)(dataset, data_dir, output / dataset)
    found = []
    for head in heads:
        frozen = "_frozen" * settings["freeze"]
        path = output / "{}_{}{}_{image_size}-pixels_{epochs}-epochs.json".format(
            dataset, head, frozen, **settings
        )
        wanted = {"dataset": dataset, "head": head, **settings, "mirror": True, "seed": 0}
        known = {**wanted, "images": len(hd.data.read_labels(train).files)}
        if not (path.exists() and known.items() <= results.read(path).items()):
            results.write(path, {**known, **_run(train, test, path.with_suffix(""), wanted)})
        found.append(results.read(path))
    print(f"\n{markdown(found)}\nWritten to {output}")


def markdown(runs: Sequence[Config]) -> str:
    """One row per run, in percent."""
    rows = []
    for run in runs:
        scores, levels = run["scores"], list(run["scores"]["levels"].values())
        by_level = (
            " / ".join(number(100 * level[key]) for level in levels)
            for key in ("accuracy", "calibration_error")
        )
        right = scores["answers_right"]
        rows.append(
            [
                f"{run['head']}, {'frozen' if run['freeze'] else 'fine-tuned'}",
                "{epochs} at {image_size} pixels".format(**run),
                " / ".join(number(100 * each["exact_match"]) for each in (scores, scores["paper"])),
                *by_level,
                "none" if right is None else number(100 * right),
                number(100 * levels[-1]["answered"]),
            ]
        )
    headers = [
        "Head",
        "Epochs",
        "Exact match: path / paper's",
        "Accuracy by level",
        "Calibration error by level",
    ]
    return table(rows, [*headers, "Right at 0.9", "Finest level answered at 0.9"])


def _run(train: Path, test: Path, stem: Path, wanted: Config) -> Config:
    history: list[Config] = []
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda e, logs: history.append({"epoch": e + 1, **logs})
    )
    callbacks, start = [Progress(wanted["epochs"], 0, ["val_exact_match"]), record], time.perf_counter()
    options = {key: value for key, value in wanted.items() if key != "dataset"}
    model = hd.workflow.train(train, f"{stem}.keras", callbacks=callbacks, verbose=0, say=print, **options)
    return {
        "level_sizes": model.tree.sizes,
        "trainable_params": runner.trainable_params(model),
        "seconds": round(time.perf_counter() - start, 1),
        "environment": {**device.describe(), "policy": model.policy},
        "scores": hd.workflow.evaluate(model, test, stem),
        "history": history,
    }


def _folders(dataset: str, data_dir: Path | None, folder: Path) -> list[Path]:
    done = folder / "complete"
    if not done.exists():
        data = hd.datasets.load(dataset, data_dir)
        for name in _SPLITS:
            homes = [folder.joinpath(name, *path) for path in data.tree.paths[-1]]
            for home in homes:
                home.mkdir(parents=True, exist_ok=True)
            for i, (image, leaf) in enumerate(zip(*getattr(data, name).arrays(), strict=True)):
                Image.fromarray(image).save(homes[leaf] / f"{i}.png")
        done.touch()
    return [folder / name for name in _SPLITS]


def _bird_tables(dataset: str, data_dir: Path | None, folder: Path) -> list[Path]:
    source = hd.datasets.info(dataset)
    listing: Any = data_dir and source.read(data_dir.expanduser().resolve())
    if not listing:
        raise source.not_found(f"{source.title} is not in {data_dir}.")
    paths = [folder / f"{name}.csv" for name in _SPLITS]
    for path, photos in zip(paths, listing, strict=False):
        rows = [(file, *source.tree.paths[-1][leaf]) for file, leaf in photos if file.is_file()]
        write_text(
            path, pd.DataFrame(rows, columns=["file", "family", "genus", "species"]).to_csv(index=False)
        )
    return paths
