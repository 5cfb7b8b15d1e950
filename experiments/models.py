"""The rows of the tables. Keras is imported only when a model is built, so that `--help` is quick."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hdcaps_tf import TreeClassifier

RECIPES = ("paper", "fast")
PHOTO_DATASETS = ("marine", "cub", "cars")


@dataclass(frozen=True)
class Model:
    """A row of a table.

    Attributes:
        name: Its name in `--models` and in result files.
        title: Its name in the table.
        build: Builds the model for a tree and an image shape.
        searched: An argument of `build`, and the values among which a validation slice chooses.
        in_paper: Whether the paper has the row. The others run only when asked for.
        recipe: Gives the paper's recipe for a data set. By default it is the model's own.
        flat: Whether it sees only the leaves of a label tree.
        on_photos: Further arguments of `build` on the data sets of Table 2.
        halved_on: The data sets whose images it gets at half their size.
    """

    name: str
    title: str
    build: Callable[..., TreeClassifier]
    searched: tuple[str, tuple[float, ...]] | None = None
    in_paper: bool = True
    recipe: Callable[[str], Any] | None = None
    flat: bool = False
    on_photos: Mapping[str, Any] = field(default_factory=dict)
    halved_on: tuple[str, ...] = ()

    def arguments(self, dataset: str) -> dict[str, Any]:
        """The arguments of `build` that the paper has for a data set."""
        return {"scaling": "unit", **self.on_photos} if dataset in PHOTO_DATASETS else {}


@dataclass(frozen=True)
class Paper:
    """What a paper's tables hold.

    Attributes:
        key: Its short name in file names.
        citation: Its authors and year.
        models: Its rows, by name.
        columns: The scores that it prints, with their headings.
        flat: Whether it knows only the leaves. A flat `Model` of another paper is also scored above them.
    """

    key: str
    citation: str
    models: Mapping[str, Model]
    columns: Mapping[str, str]
    flat: bool = False


def _lazy(name: str, **changes: Any) -> Callable[..., Any]:
    return partial(_call, name, **changes)


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return resolve_name(name)(*args, **kwargs)


def _by_name(*models: Model) -> dict[str, Model]:
    return {model.name: model for model in models}


def _rival(title: str, where: str, **options: Any) -> Model:
    """The row of a class in `baselines/`, whose module has the recipe too."""
    module, _, cls = f"experiments.baselines.{where}".partition(":")
    return Model(title.lower(), title, _lazy(f"{module}:{cls}"), recipe=_lazy(f"{module}:recipe"), **options)


def _hd_capsnet(name: str, title: str, **changes: Any) -> Model:
    build, recipe = _lazy("hdcaps_tf:HDCapsNet", **changes), _lazy("experiments.baselines.recipes:hd_capsnet")
    return Model(name, title, build, recipe=recipe, on_photos={"capsule_dims": (64, 32, 16)})


MODELS = _by_name(
    _rival("CapsNet", "flat_capsnet:FlatCapsNet", flat=True),
    _rival("B-CNN", "b_cnn:BCNN"),
    # Two of the printed parameter counts on Marine-Tree come out only at 32 pixels.
    _rival("H-CNN", "h_cnn:HCNN", halved_on=("marine",)),
    _rival("Condition-CNN", "condition_cnn:ConditionCNN"),
    _rival("ML-CapsNet", "ml_capsnet:MLCapsNet", halved_on=("marine",)),
    _rival("BUH-CapsNet", "buh_capsnet:BUHCapsNet"),
    _rival("H-CapsNet", "h_capsnet:HCapsNet"),
    _hd_capsnet("hd-capsnet", "HD-CapsNet"),
    _hd_capsnet("hd-capsnet-no-consistency", "HD-CapsNet without consistency loss", consistency_weight=0.0),
    _hd_capsnet("hd-capsnet-no-skip", "HD-CapsNet without skip connections", skip_connections=False),
    Model("softmax-heads", "Softmax heads", _lazy("hdcaps_tf:SoftmaxHeads"), in_paper=False),
)

VARIANTS = {
    "hd-capsnet": "Full model",
    "hd-capsnet-no-consistency": "No consistency loss",
    "hd-capsnet-no-skip": "No skip connections",
}

LE_MODELS = _by_name(
    Model("capsnet", "CapsNet", _lazy("experiments.baselines.capsnet:CapsNet")),
    Model("cfc-capsnet", "CFC-CapsNet", _lazy("experiments.baselines.cfc_capsnet:CFCCapsNet")),
    Model("ms-capsnet", "MS-CapsNet", _lazy("experiments.baselines.ms_capsnet:MSCapsNet")),
    Model("mlcn", "MLCN", _lazy("experiments.baselines.mlcn:MLCN")),
    Model("le-capsnet", "LE-CapsNet", _lazy("lecaps_tf:LECapsNet")),
    Model(
        "le-capsnet-dropout",
        "LE-CapsNet with dropout",
        _lazy("lecaps_tf:LECapsNet", dropout=0.1),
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
