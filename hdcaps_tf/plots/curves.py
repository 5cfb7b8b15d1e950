"""How a training run went."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hdcaps_tf.plots import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = {"loss": "Loss", "accuracy": "Accuracy", "weight": "Level weight"}


def training_curves(history: Any) -> Figure:
    """The loss, each level's accuracy and the level weights by epoch. Validation curves are dashed.

    Args:
        history: What `fit` or `hd.train` returned, or its `history` dict.
    """
    logs = getattr(history, "history", history)
    groups = {
        end: [key for key in logs if key.endswith(end) and not key.startswith("val_")] for end in _PANELS
    }
    groups = {end: keys for end, keys in groups.items() if keys}
    if not groups:
        raise ValueError("The history holds no epoch. Pass what `fit` or `hd.train` returned.")
    colours: dict[str, str] = {}
    figure = canvas.figure(3.8 * len(groups), 3.2)
    for axes, (end, keys) in zip(
        figure.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True
    ):
        lines = {}
        for key in keys:
            name = key.removesuffix(f"_{end}")
            colour = "black" if name == "loss" else colours.setdefault(name, f"C{len(colours)}")
            for source, style, label in ((key, ".-", name), (f"val_{key}", ".--", f"{name}, validation")):
                if source in logs:
                    (lines[label],) = axes.plot(
                        range(1, len(logs[source]) + 1), logs[source], style, color=colour
                    )
        canvas.legend(axes, lines)
        axes.set(title=_PANELS[end], xlabel="Epoch")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
