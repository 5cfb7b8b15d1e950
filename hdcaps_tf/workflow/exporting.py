"""Models in the formats of other runtimes, with their pixel scaling and class names."""

import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from hdcaps_tf import calibration, device
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Tensor, import_extra, look_up
from hdcaps_tf.files import replacing
from hdcaps_tf.workflow import models

FORMAT_VERSION = 1
_LABELS = "labels.json"


def export(
    model: TreeClassifier | str | Path, output: str | Path, format: str, confidences: bool = False
) -> None:
    """Write a model for a runtime that has neither Keras nor this library.

    It maps float32 `images` `(batch, height, width, channels)`, in the pixel range of training, to
    `(batch, nodes)`. An image with a NaN pixel gets a row of NaN. The export carries a JSON text,
    `labels.json`, that names each column.

    Args:
        model: A model or its file.
        output: The file to write; for `"savedmodel"`, the folder.
        format: `"savedmodel"`, `"litert"` or `"onnx"`.
        confidences: Give each node's calibrated probability, as `classify` does, in place of its score.
    """
    write, output = look_up("format", format, _WRITERS), Path(output).expanduser()
    if not device.on_tensorflow():
        raise ValueError(
            "Export runs on TensorFlow. Save the model, and export it with KERAS_BACKEND=tensorflow."
        )
    if output.suffix == ".keras":
        raise ValueError(f"{output} is the name of a Keras model. Choose another output.")
    import tensorflow as tf

    original = models.load(model)
    tree, weights = original.tree, original.confidence_weights
    labels = {
        "format_version": FORMAT_VERSION,
        "output": "confidences" if confidences else "scores",
        "image_shape": original.input_shape[1:],
        "level_names": tree.level_names,
        "level_sizes": tree.sizes,
        "paths": [path for level in tree.paths for path in level],
    }
    with device.portable():
        exact = models.copy(original, precision="float32")

        def serve(images: Tensor) -> Tensor:
            scores = exact(images, training=False)
            if confidences:
                scores = calibration.node_probabilities(tree, calibration.leaf_logits(tree, scores, weights))
            # A runtime's ReLU may turn NaN into 0, and so into an answer.
            finite = tf.abs(tf.reduce_sum(images, axis=(1, 2, 3))) < math.inf
            return scores * tf.where(finite, 1.0, math.nan)[:, None]

        function = tf.function(
            serve, input_signature=[tf.TensorSpec(exact.input_shape, "float32", "images")], autograph=False
        )
        write(exact, function, json.dumps(labels), output)


def _archive(model: TreeClassifier, function: Any, folder: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", function)
    archive.write_out(str(folder), verbose=False)


def _saved_model(model: TreeClassifier, function: Any, labels: str, output: Path) -> None:
    earlier = (output / "assets.extra" / _LABELS).is_file()
    if output.exists() and not earlier and (output.is_file() or any(output.iterdir())):
        raise FileExistsError(f"{output} exists and is not an earlier export. Choose a new folder.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as scratch:
        new = Path(scratch, "new")
        _archive(model, function, new)
        (new / "assets.extra").mkdir()
        (new / "assets.extra" / _LABELS).write_text(labels, encoding="utf-8")
        if output.exists():
            # Whatever the user has put beside an earlier export stays.
            for entry in (entry for entry in output.iterdir() if not (new / entry.name).exists()):
                (shutil.copytree if entry.is_dir() else shutil.copy2)(entry, new / entry.name)
            output.rename(Path(scratch, "old"))
        new.rename(output)


def _litert(model: TreeClassifier, function: Any, labels: str, output: Path) -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder, replacing(output) as temporary:
        _archive(model, function, Path(folder))
        # Unlike `model.export`, this allows no operation that only TensorFlow's own runtime has.
        temporary.write_bytes(tf.lite.TFLiteConverter.from_saved_model(folder, ["serving_default"]).convert())
        # LiteRT's convention for files that go with a model: a zip archive at its end.
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.writestr(_LABELS, labels)


def _onnx(model: TreeClassifier, function: Any, labels: str, output: Path) -> None:
    graph, _ = import_extra("tf2onnx", "export").convert.from_function(
        function, function.input_signature, opset=17
    )
    graph.metadata_props.add(key=_LABELS, value=labels)
    with replacing(output) as temporary:
        temporary.write_bytes(graph.SerializeToString())


_WRITERS: dict[str, Callable[..., None]] = {"savedmodel": _saved_model, "litert": _litert, "onnx": _onnx}
