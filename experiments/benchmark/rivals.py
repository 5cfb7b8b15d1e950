"""Time the models of the LE-CapsNet paper against each other."""

from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median

import pandas as pd

import hdcaps_tf as hd
from experiments import published
from experiments.benchmark.cases import Case
from experiments.benchmark.compare import TASKS
from experiments.benchmark.remote import Remote, take_turns
from experiments.models import LE
from experiments.sheet import Sheet, number
from hdcaps_tf import device
from hdcaps_tf.common import Config

_REFERENCE = "capsnet"
_BATCH_SIZE, _STEPS = 128, 2


def measure(dataset: str, models: Sequence[str], rounds: int) -> Config:
    """The images a second of each model, and of CapsNet, at the shape of a data set."""
    source = hd.datasets.info(dataset)
    case = Case((source.tree.num_leaves,), source.image_shape, (), _BATCH_SIZE, _STEPS).lengthened(
        device.on_cpu()
    )
    rows = []
    with ExitStack() as stack:
        remotes = {
            name: stack.enter_context(Remote("default", case._replace(model=name)))
            for name in dict.fromkeys([_REFERENCE, *models])
        }
        for task in TASKS:
            print(f"Timing {task} at the shape of {source.title}", flush=True)
            for remote in remotes.values():
                remote.call("warm_up", task)
            for name, speeds in take_turns(remotes, task, "arrays", rounds).items():
                rows.append({"model": name, "task": task, "turns": [round(speed, 1) for speed in speeds]})
    settings = {
        "dataset": dataset,
        "seed": 0,
        "rounds": rounds,
        "batch_size": _BATCH_SIZE,
        "steps": case.steps,
    }
    return {"environment": device.describe(), **settings, "rows": rows}


def sheet(result: Config) -> Sheet:
    """One row per model: its speeds, their ratios to CapsNet's, and the ratios that the paper claims."""
    speeds = {(row["model"], row["task"]): median(row["turns"]) for row in result["rows"]}
    title, rows = hd.datasets.info(result["dataset"]).title, []
    for name in dict.fromkeys(name for name, _ in speeds):
        row: Config = {"dataset": title, "model": LE.models[name].title}
        for task in TASKS:
            row[f"{task}_images_per_second"] = speeds[name, task]
            row[f"{task}_ratio"] = speeds[name, task] / speeds[_REFERENCE, task]
            row[f"published_{task}_ratio"] = published.LE_SPEEDUPS[task] if name == "le-capsnet" else None
        rows.append(row)
    caption = (
        "{title} shape, batch {batch_size}, median of {rounds} turn(s) on {cores} core(s) "
        "({processor}), {backend}. Ratios are to CapsNet. Published by {citation} for a GPU."
    ).format(title=title, citation=LE.citation, **result, **result["environment"])
    headers = ["Model"] + [h for task in TASKS for h in (f"{task}, images/s", "Ratio", "Published ratio")]
    lines = [[row["model"], *map(number, list(row.values())[2:])] for row in rows]
    return Sheet(pd.DataFrame(rows), caption, headers, lines)
