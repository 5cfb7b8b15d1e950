"""Training on a user's own images."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from hdcaps_tf import training
from hdcaps_tf.backbones import Backbone
from hdcaps_tf.checkpoint import Checkpoint
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import layers_within, look_up, positive_int
from hdcaps_tf.data import Dataset, files
from hdcaps_tf.distribute import Replicas
from hdcaps_tf.files import replacing
from hdcaps_tf.model import HDCapsNet, SoftmaxHeads
from hdcaps_tf.recipes import FastRecipe
from hdcaps_tf.workflow import models

HEADS = {"capsules": HDCapsNet, "softmax": SoftmaxHeads}
_OWN_SIDES, _BACKBONE_SIDE = (32, 64), 128
_IMAGES_TO_FINE_TUNE = 1000


def train(
    source: str | Path,
    output: str | Path,
    *,
    epochs: int = FastRecipe.epochs,
    image_size: int | None = None,
    backbone: Any = None,
    freeze: bool | None = None,
    head: str = "capsules",
    mirror: bool = False,
    levels: Sequence[str] | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: Any = "auto",
    say: Callable[[str], None] | None = None,
) -> TreeClassifier:
    """Train with the fast recipe, calibrate on held-out images, and save the model.

    Until it ends, the run is kept in the folder `<output>.run`, from which the same call resumes.

    Args:
        source: Nested folders, whose names are the tree, or a CSV or Excel table.
        output: The `.keras` file to write. An older one is replaced only by a whole new one.
        epochs: How long to train.
        image_size: The side that images are stretched to. By default their own within 32 to 64, or 128 for
            a backbone that takes any size.
        backbone: A keras-hub preset, a Keras model or an `hd.Backbone`.
        freeze: Train only the head. By default so for under 1,000 images, which fine-tuning would harm.
        head: `"capsules"`, or `"softmax"` for plain dense layers.
        mirror: Also train on mirror images. Not for text, digits, or left and right parts.
        levels: The names of the levels; for a table, the columns that hold them.
        skip_unreadable: Leave out missing and damaged files, where by default an error names them all.
        seed: Fixes the weights, the held-out images and the order of training.
        callbacks: Further Keras callbacks.
        verbose: As in `model.fit`.
        say: Gets a line about the data before training, such as `print`.
    """
    output, build = Path(output).expanduser(), look_up("head", head, HEADS)
    positive_int("epochs", epochs)
    if output.suffix != ".keras" or output.is_dir():
        raise ValueError(f"The output must be a file whose name ends in .keras. Received: {output}")
    if freeze and backbone is None:
        raise ValueError("There is no backbone to freeze. Give one, or train without freezing.")
    listing = files.read_labels(source, levels)
    freeze = len(listing.files) < _IMAGES_TO_FINE_TUNE if freeze is None else freeze
    backbone = None if backbone is None else Backbone.of(backbone, freeze)
    if backbone and any(isinstance(each, keras.layers.Lambda) for each in layers_within(backbone.network)):
        raise ValueError(
            "The backbone has a Lambda layer, so opening the model would run code from its file, which "
            "this library never does. Replace it by a stock or a registered layer."
        )
    if image_size is None and backbone:
        image_size = backbone.input_shape[0] or _BACKBONE_SIDE
    elif image_size is None:
        image_size = int(np.clip(files.typical_side(listing.files), *_OWN_SIDES))
    images = files.read_images(listing, positive_int("image_size", image_size), None, skip_unreadable)
    held_out, rest = images.spare(_validation_size(len(images)), seed)
    if say:
        say(f"{images.tree}, at {image_size} pixels")
        say(f"{len(rest):,} images to train on and {len(held_out):,} to validate on")
    if not len(held_out):
        warnings.warn("No class has an image to spare, so the confidences are not calibrated.", stacklevel=2)
    keras.utils.set_random_seed(seed)
    with Replicas.current().scope():
        model = build(images.tree, images.image_shape, backbone=backbone, pooled=True)
    run = output.with_name(f"{output.name}.run")
    if say and (done := len(Checkpoint(run).history)):
        say(f"{run} holds a run to resume, with {done} epoch(s) saved")
    training.train(
        model,
        Dataset(rest, mirror=mirror),
        "fast",
        epochs,
        validation=held_out if len(held_out) else None,
        callbacks=callbacks,
        checkpoint_dir=run,
        seed=seed,
        verbose=verbose,
    )

    def save() -> None:
        with replacing(output) as temporary:
            models.copy(model).save(temporary)
        Checkpoint(run).remove()

    model.replicas.on_chief(save)
    return model


def _validation_size(count: int) -> int:
    """A fifth of a small set, so that there is something to calibrate on, and a tenth of a large one."""
    return min(count // 5, max(500, count // 10), 5000)
