"""The table commands' work: train each row, and set its scores beside the published ones."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

import hdcaps_tf as hd
from experiments import published, runner, side_by_side
from experiments.models import HD, Model, Paper
from experiments.options import QUICK_TEST_SIZE, SIDE_BY_SIDE
from experiments.sheet import Sheet, number
from hdcaps_tf.common import Config

_FURTHER_ROWS = {"best_path": "by best path", "mirror": "mean with mirror image", "published": "published"}
_BUDGET = ["recipe", "epochs", "train_size", "seeds"]
_VALIDATION_SHARE = 0.1


def make(program: str, options: Namespace, paper: Paper = HD) -> None:
    """Run a table command: train what is missing, then write and print the table."""
    if options.params_only:
        sheet = parameters(options.dataset, options.models, paper)
    else:
        data = _load(options)
        runs = plan(options, data.flat() if paper.flat else data, paper)
        sheet = from_results(run_all(runs, options, options.output), paper)
        if data.tree.sizes != (whole := hd.datasets.info(options.dataset).tree.sizes):
            found, printed = ("/".join(map(str, sizes)) for sizes in (data.tree.sizes, whole))
            note = f"Our label files have {found} classes, and the published rows {printed}."
            sheet = replace(sheet, caption=f"{sheet.caption} {note}")
    sheet.publish(options.output / f"{program}_{options.dataset}")


def run_all(runs: Sequence[runner.Run], options: Namespace, output: Path) -> list[Config]:
    """Finish the runs, one after another or side by side."""
    if options.strategy == SIDE_BY_SIDE:
        return side_by_side.run_all(runs, output, hd.device.gpus())
    return runner.run_all(runs, output)


def parameters(dataset: str, names: Sequence[str], paper: Paper) -> Sheet:
    """The parameter count of each model. It needs no image."""
    source, rows = hd.datasets.info(dataset), []
    for model in map(paper.models.__getitem__, names):
        tree = hd.LabelTree.flat(source.tree.num_leaves) if paper.flat or model.flat else source.tree
        (height, width, channels), step = source.image_shape, 1 + (dataset in model.halved_on)
        hollow = runner.build_hollow(model, dataset, tree, (height // step, width // step, channels))
        rows.append(_row(dataset, model, runner.trainable_params(hollow)))
    return _sheet(rows, replace(paper, columns={}), f"{source.title}: parameter counts; nothing was trained.")


def from_results(results: Sequence[Config], paper: Paper = HD) -> Sheet:
    """One row per model, in percent: the mean over its seeds, then the deviation and the published row."""
    rows = []
    for name in dict.fromkeys(result["model"] for result in results):
        seeds = [result for result in results if result["model"] == name]
        first, scores = seeds[0], 100 * pd.DataFrame([result["scores"] for result in seeds])
        budget = ("recipe", "epochs", "train_size", "test_size", "scale_schedule")
        rows.append(
            {
                **_row(first["dataset"], paper.models[name], first["trainable_params"]),
                **{key: first[key] for key in budget},
                "seeds": len(seeds),
                **first.get("arguments", {}),
                **scores.mean(),
                **(scores.std().add_suffix("_std") if len(seeds) > 1 else {}),
            }
        )
    chosen = {
        f" {paper.models[result['model']].title} has {key}={value}."
        for result in results
        for key, value in result.get("arguments", {}).items()
    }
    first = results[0]
    caption = (
        f"{hd.datasets.info(first['dataset']).title}, test scores in percent. "
        f"Measured {describe(results, first['test_size'])}{''.join(sorted(chosen))} "
        f"Published by {paper.citation} for their full schedule on all the data."
    )
    return _sheet(rows, paper, caption)


def describe(results: Sequence[Config], test_size: int) -> str:
    """The budget of these runs, in words. It says so if they were shortened."""

    def each(key: str) -> str:
        return " or ".join(map(str, sorted({result[key] for result in results})))

    first, seeds = results[0], len({result["seed"] for result in results})
    length = f"{each('epochs')} epoch{'s' * (each('epochs') != '1')}"
    if first["recipe"] == "paper" and any(result["epochs"] < result["recipe_epochs"] for result in results):
        how = "squeezed into" if first["scale_schedule"] else "stopped after"
        length = f"shortened: its {each('recipe_epochs')} epochs {how} {each('epochs')}"
    return (
        f"with the {first['recipe']} recipe ({length}) "
        f"on {first['train_size']:,} training and {test_size:,} test images; "
        f"{f'mean ± deviation of {seeds} seeds' if seeds > 1 else 'one seed'}."
    )


def trials(results: Sequence[Config]) -> str:
    """Runs of the fast recipe on a validation slice, each with how it differs from today's defaults."""
    defaults = json.loads(json.dumps(asdict(hd.recipes.FastRecipe())))
    del defaults["epochs"]
    rows = []
    for result in results:
        settings = {key: result["settings"].get(f"recipe.{key}") for key in defaults}
        changes = ", ".join(f"{key}={value}" for key, value in settings.items() if value != defaults[key])
        scores = (f"{100 * result['scores'][key]:.2f}" for key in ("fine", "exact_match"))
        title = hd.datasets.info(result["dataset"]).title
        rows.append([title, f"{result['train_size']:,}", result["epochs"], changes or "none", *scores])
    headers = ["Data set", "Images", "Epochs", "Changes", "Validation fine", "Validation exact match"]
    return tabulate(rows, headers, "pipe", disable_numparse=True)


def plan(options: Namespace, data: hd.data.Dataset, paper: Paper) -> list[runner.Run]:
    """The runs that a command asks for. A row with a searched argument first runs its trials."""
    if not options.quick and (options.train_size or 0) > len(data.train):
        raise ValueError(
            f"--train-size is {options.train_size}, but there are only {len(data.train)} images."
        )
    data = data.subset(options.train_size, QUICK_TEST_SIZE if options.quick else None)
    runs = []
    for model in map(paper.models.__getitem__, options.models):
        shown = _halved(data) if options.dataset in model.halved_on else data
        run = runner.Run(
            options.dataset, shown, model, options.recipe, options.epochs, options.scale_schedule
        )
        run = replace(run, epochs=options.epochs or _full_length(run))
        if model.searched and (given := getattr(options, model.searched[0])):
            run = replace(run, arguments={model.searched[0]: given})
        elif model.searched:
            name, values = model.searched
            held_out = data.holding_out(max(1, round(_VALIDATION_SHARE * len(data.train))))
            tried = [replace(run, data=held_out, scored_on="validation", arguments={name: v}) for v in values]
            print(f"Choosing the {name} of {model.title} among {values} on a slice of the training data")
            best = max(run_all(tried, options, options.output / "trials"), key=lambda r: r["scores"]["fine"])
            run = replace(run, arguments=best["arguments"])
        runs += [replace(run, seed=seed) for seed in range(options.seeds)]
    return runs


def _full_length(run: runner.Run) -> int:
    hollow = runner.build_hollow(run.model, run.dataset, run.seen.tree, run.data.image_shape)
    return run.settled_recipe(hollow).epochs


def _halved(data: hd.data.Dataset) -> hd.data.Dataset:
    def halve(split: hd.data.Split) -> hd.data.Split:
        corners = (split.images[:, i::2, j::2].astype("uint16") for i in (0, 1) for j in (0, 1))
        return hd.data.Split(split.tree, (sum(corners, np.uint16(2)) // 4).astype("uint8"), split.labels)

    return replace(data, train=halve(data.train), test=data.test and halve(data.test))


def _load(options: Namespace) -> hd.data.Dataset:
    bundled = options.quick and options.dataset == "fmnist" and options.data_dir is None
    return (
        hd.datasets.sample()
        if bundled
        else hd.datasets.load(options.dataset, options.data_dir, options.quick)
    )


def _row(dataset: str, model: Model, params: int) -> Config:
    """A row with the columns that every table has, in their order."""
    return {
        "dataset": hd.datasets.info(dataset).title,
        "model": model.title,
        "params_millions": params / 1e6,
        **dict.fromkeys(HD.columns, float("nan")),
        "trainable_params": params,
        **dict.fromkeys(_BUDGET),
    }


def _sheet(rows: list[Config], paper: Paper, caption: str) -> Sheet:
    """Add the published numbers: as further columns of the data, and to read, under each measured row."""
    table = pd.DataFrame(rows).join(published.table(paper).add_prefix("published_"), on=["dataset", "model"])
    shown, lines = {"params_millions": "Params (M)", **paper.columns}, []
    for _, row in table.iterrows():
        for prefix, source in {"": "measured", **_FURTHER_ROWS}.items():
            keys = [f"{prefix}_{column}".lstrip("_") for column in shown]
            cells = [number(row.get(key), row.get(f"{key}_std")) for key in keys]
            if any(cells) and (prefix != "best_path" or row["recipe"] == "fast"):
                lines.append(["" if prefix else row["model"], source, *cells])
    return Sheet(table, caption, ["Model", "Source", *shown.values()], lines, text_columns=2)
