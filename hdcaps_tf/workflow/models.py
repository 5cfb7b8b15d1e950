"""Opening and copying trained models."""

import zipfile
from pathlib import Path
from typing import Any

import keras

from hdcaps_tf.classifier import TreeClassifier


def load(model: TreeClassifier | str | Path) -> TreeClassifier:
    """Open a `.keras` file, without its optimiser. A model is returned as it is."""
    if isinstance(model, TreeClassifier):
        return model
    path = Path(model).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}. Give the .keras file that training wrote.")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is damaged or not a .keras file. Give the file that training wrote.")
    try:
        loaded = keras.saving.load_model(path, compile=False)
    except (TypeError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be opened: {str(error).splitlines()[0]:.300}") from error
    if not isinstance(loaded, TreeClassifier):
        raise ValueError(f"{path} holds a plain Keras model, which has no label tree.")
    return loaded


def copy(model: TreeClassifier, **changes: Any) -> TreeClassifier:
    """The same model without an optimiser, and with these arguments changed."""
    twin = type(model).from_config({**model.get_config(), **changes})
    for layer, original in zip(twin.layers, model.layers, strict=True):
        layer.set_weights(original.get_weights())
    return twin
