"""The rows of the tables. Keras is imported only when a model is built, so that `--help` is quick."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hdcaps_tf import TreeClassifier

RECIPES = ("paper", "fast")


@dataclass(frozen=True)
class Model:
    """A row of a table.

    Attributes:
        name: Its name in `--models` and in result files.
        title: Its name in the table.
        build: Builds the model for a tree and an image shape.
        searched: An argument of `build`, and the values among which a validation slice chooses.
        in_paper: Whether the paper has the row. The others run only when asked for.
    """

    name: str
    title: str
    build: Callable[..., TreeClassifier]
    searched: tuple[str, tuple[float, ...]] | None = None
    in_paper: bool = True


@dataclass(frozen=True)
class Paper:
    """What a paper's tables hold.

    Attributes:
        key: Its short name in file names.
        citation: Its authors and year.
        models: Its rows, by name.
        columns: The scores that it prints, with their headings.
        flat: Whether its models see only the leaves of a label tree.
    """

    key: str
    citation: str
    models: Mapping[str, Model]
    columns: Mapping[str, str]
    flat: bool = False


def _class(name: str, **changes: Any) -> Callable[..., TreeClassifier]:
    return partial(lambda *args, **kwargs: resolve_name(name)(*args, **kwargs), **changes)


def _by_name(*models: Model) -> dict[str, Model]:
    return {model.name: model for model in models}


MODELS = _by_name(
    Model("hd-capsnet", "HD-CapsNet", _class("hdcaps_tf:HDCapsNet")),
    Model(
        "hd-capsnet-no-consistency",
        "HD-CapsNet without consistency loss",
        _class("hdcaps_tf:HDCapsNet", consistency_weight=0.0),
    ),
    Model(
        "hd-capsnet-no-skip",
        "HD-CapsNet without skip connections",
        _class("hdcaps_tf:HDCapsNet", skip_connections=False),
    ),
    Model("softmax-heads", "Softmax heads", _class("hdcaps_tf:SoftmaxHeads"), in_paper=False),
)

LE_MODELS = _by_name(
    Model("capsnet", "CapsNet", _class("experiments.baselines.capsnet:CapsNet")),
    Model("cfc-capsnet", "CFC-CapsNet", _class("experiments.baselines.cfc_capsnet:CFCCapsNet")),
    Model("ms-capsnet", "MS-CapsNet", _class("experiments.baselines.ms_capsnet:MSCapsNet")),
    Model("mlcn", "MLCN", _class("experiments.baselines.mlcn:MLCN")),
    Model("le-capsnet", "LE-CapsNet", _class("lecaps_tf:LECapsNet")),
    Model(
        "le-capsnet-dropout",
        "LE-CapsNet with dropout",
        _class("lecaps_tf:LECapsNet", dropout=0.1),
        searched=("dropout", (0.05, 0.1, 0.4)),
    ),
)

HD = Paper(
    "hd",
    "Noor et al. (2024)",
    MODELS,
    {
        **{name: name.capitalize() for name in ("coarse", "medium", "fine")},
        **{name: name for name in ("mAP", "hP", "hR", "hF1")},
        "consistency": "Consistency",
        "exact_match": "Exact match",
    },
)
LE = Paper("le", "Shiri and Baniasadi (2021)", LE_MODELS, {"fine": "Accuracy"}, flat=True)
