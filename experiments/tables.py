"""A table of measured beside published numbers, as CSV, Markdown and LaTeX."""

import json
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd
from tabulate import tabulate

import hdcaps_tf as hd
from experiments import published, runner
from experiments.models import MODELS
from experiments.options import QUICK_TEST_SIZE
from hdcaps_tf.common import Config
from hdcaps_tf.files import write_text

METRICS = ["coarse", "medium", "fine", "mAP", "hP", "hR", "hF1", "consistency", "exact_match"]

_SHOWN = ["params_millions", *METRICS]
_FURTHER_ROWS = {"best_path": "by best path", "mirror": "mean with mirror image", "published": "published"}
_BUDGET = ["recipe", "epochs", "train_size", "seeds"]
_HEADERS = [
    "Model",
    "Source",
    "Params (M)",
    "Coarse",
    "Medium",
    "Fine",
    *METRICS[3:7],
    "Consistency",
    "Exact match",
]


def make(program: str, options: Namespace) -> None:
    """Run a table command: train what is missing, then write and print the table."""
    source = hd.datasets.info(options.dataset)
    if options.params_only:
        models = (runner.build(name, source.tree, source.image_shape) for name in options.models)
        counts = map(runner.trainable_params, models)
        rows = [_row(options.dataset, name, n) for name, n in zip(options.models, counts, strict=True)]
        table, caption = _with_published(rows), f"{source.title}: parameter counts only; nothing was trained."
    else:
        results = runner.run_all(_runs(options), options.output)
        table, caption = from_results(results), describe(results)
    stem = options.output / f"{program}_{options.dataset}"
    write_text(stem.with_suffix(".csv"), table.to_csv(index=False, float_format="%.2f", lineterminator="\n"))
    write_text(stem.with_suffix(".md"), markdown(table, caption))
    write_text(stem.with_suffix(".tex"), latex(table, caption))
    print(f"\n{markdown(table, caption)}\nWritten to {stem}.csv, .md and .tex")


def from_results(results: Sequence[Config]) -> pd.DataFrame:
    """One row per model, in percent: the mean over its seeds, then the deviation and the published row."""
    rows = []
    for name in dict.fromkeys(result["model"] for result in results):
        seeds = [result for result in results if result["model"] == name]
        first, scores = seeds[0], 100 * pd.DataFrame([result["scores"] for result in seeds])
        rows.append(
            {
                **_row(first["dataset"], name, first["trainable_params"]),
                **scores[METRICS].mean(),
                **{
                    key: first[key]
                    for key in ("recipe", "epochs", "train_size", "test_size", "scale_schedule")
                },
                "seeds": len(seeds),
                **scores.mean(),
                **(scores.std().add_suffix("_std") if len(seeds) > 1 else {}),
            }
        )
    return _with_published(rows)


def describe(results: Sequence[Config]) -> str:
    """The budget of these runs, in words. It says so if they were shortened."""
    first, seeds = results[0], len({result["seed"] for result in results})
    length = f"{first['epochs']} epoch{'s' * (first['epochs'] > 1)}"
    if first["recipe"] == "paper" and first["epochs"] < first["recipe_epochs"]:
        how = "squeezed into" if first["scale_schedule"] else "stopped after"
        length = f"shortened: its {first['recipe_epochs']} epochs {how} {first['epochs']}"
    return (
        f"{hd.datasets.info(first['dataset']).title}, test scores in percent. "
        f"Measured with the {first['recipe']} recipe ({length}) "
        f"on {first['train_size']:,} training and {first['test_size']:,} test images; "
        f"{f'mean ± deviation of {seeds} seeds' if seeds > 1 else 'one seed'}. "
        "Published by Noor et al. (2024) for their full schedule on all the data."
    )


def markdown(table: pd.DataFrame, caption: str) -> str:
    """The table for reading, with each published row under its measured one."""
    return f"{caption}\n\n{_render(table, 'pipe')}\n"


def latex(table: pd.DataFrame, caption: str) -> str:
    """The same as a `table*` float. It needs the booktabs package."""
    caption = re.sub(r"([%&_#$])", r"\\\1", caption)
    lines = [
        r"\begin{table*}",
        r"\centering\scriptsize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption}}}",
    ]
    return "\n".join([*lines, _render(table, "latex_booktabs"), r"\end{table*}", ""]).replace("±", r"$\pm$")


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


def _runs(options: Namespace) -> list[runner.Run]:
    bundled = options.quick and options.dataset == "fmnist" and options.data_dir is None
    data = hd.datasets.sample() if bundled else hd.datasets.load(options.dataset, options.data_dir)
    if not options.quick and (options.train_size or 0) > len(data.train):
        raise ValueError(
            f"--train-size is {options.train_size}, but there are only {len(data.train)} images."
        )
    data = data.subset(options.train_size, QUICK_TEST_SIZE if options.quick else None)
    epochs = options.epochs or hd.recipes.get(options.recipe).epochs
    return [
        runner.Run(options.dataset, data, model, options.recipe, epochs, options.scale_schedule, seed)
        for model in options.models
        for seed in range(options.seeds)
    ]


def _row(dataset: str, model: str, params: int) -> Config:
    """A row with the columns that every table has, in their order."""
    return {
        "dataset": hd.datasets.info(dataset).title,
        "model": MODELS[model].title,
        "params_millions": params / 1e6,
        **dict.fromkeys(METRICS, float("nan")),
        "trainable_params": params,
        **dict.fromkeys(_BUDGET),
    }


def _with_published(rows: list[Config]) -> pd.DataFrame:
    return pd.DataFrame(rows).join(published.table().add_prefix("published_"), on=["dataset", "model"])


def _render(table: pd.DataFrame, style: str) -> str:
    def cell(row: pd.Series, column: str) -> str:
        values = (row.get(column), row.get(f"{column}_std"))
        return " ± ".join(f"{value:.2f}" for value in values if pd.notna(value))

    lines = []
    for _, row in table.iterrows():
        lines.append([row["model"], "measured", *(cell(row, column) for column in _SHOWN)])
        for prefix, source in _FURTHER_ROWS.items():
            if pd.notna(row.get(f"{prefix}_fine")) and (prefix != "best_path" or row["recipe"] == "fast"):
                lines.append(["", source, *(cell(row, f"{prefix}_{column}") for column in _SHOWN)])
    alignment = ["left", "left"] + ["right"] * len(_SHOWN)
    return tabulate(lines, _HEADERS, style, disable_numparse=True, colalign=alignment)
