"""What every image classifier over a label tree shares: defaults, input checks and saved state."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from hdcaps_tf import calibration, device, inference, memory, targets
from hdcaps_tf.answers import Question
from hdcaps_tf.common import Config, Shape, image_shape, require_known_version
from hdcaps_tf.data import FileSplit, Split, feed, files
from hdcaps_tf.distribute import DistributedModel
from hdcaps_tf.layers import LevelWeights, PixelScaling, prepared
from hdcaps_tf.losses import HierarchicalLoss, LevelCrossEntropy, TreeLoss
from hdcaps_tf.metrics import LevelAccuracy, paper_metrics
from hdcaps_tf.optimizers import FusedAdam, Muon
from hdcaps_tf.tree import LabelTree, as_tree

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_ACCURACY_NAMES = ("accuracy", "acc")


class TreeClassifier(DistributedModel):
    """The base of functional models that map images to one `(batch, tree.num_nodes)` tensor of scores.

    A subclass calls `super().__init__` with the tree, the shape of an image and a function `network`.
    That function takes scaled pixels and a dtype policy, and returns each level's scores.

    Attributes:
        tree: The label tree.
        precision: The argument as given. `"auto"` is decided again when the model is loaded.
        policy: The Keras dtype policy that `precision` resolved to.
        calibration: The weights that `calibrate` found, or `None`. Training clears them.
        gives_probabilities: Whether each level's scores sum to 1, and are not capsule lengths.
        paper_recipe: What `recipe="paper"` means for this model, if not the HD-CapsNet paper's recipe.
    """

    gives_probabilities = False
    paper_recipe: Any = None

    def __init__(
        self,
        tree: LabelTree | Config,
        input_shape: Shape,
        network: Any,
        min_size: int = 1,
        scaling: str = "standardize",
        precision: str = "auto",
        **kwargs: Any,
    ) -> None:
        tree, policy = as_tree(tree), device.resolve_precision(precision)
        images = keras.Input(image_shape(input_shape, min_size), dtype="float32", name="images")
        levels = network(PixelScaling(scaling, dtype=policy, name="scaling")(images), policy)
        scores = (
            keras.layers.Concatenate(dtype="float32", name="levels")(levels) if tree.depth > 1 else levels[0]
        )
        super().__init__(inputs=images, outputs=LevelWeights(tree, name="scores")(scores), **kwargs)
        self.tree, self.precision, self.policy = tree, precision, policy
        self._fit_batch_size: int | None = None
        self.calibration: np.ndarray | None = None

    @property
    def level_weights(self) -> keras.Variable:
        """The weight of each level's loss. A value that you `assign` acts from the next step."""
        return self.get_layer("scores").values

    @property
    def scaling(self) -> PixelScaling:
        """The layer that scales the pixels."""
        return self.get_layer("scaling")

    @property
    def confidence_weights(self) -> np.ndarray:
        """The weights by which scores become confidences; see `hdcaps_tf.calibration`."""
        if self.calibration is not None:
            return self.calibration
        return calibration.default_weights(self.tree, getattr(self, "loss", None))

    def default_loss(self) -> keras.losses.Loss:
        """The loss that `compile` and the paper's recipe use."""
        if self.gives_probabilities:
            return LevelCrossEntropy(self.tree, scale=None, label_smoothing=0.0)
        return HierarchicalLoss(self.tree)

    def default_metrics(self) -> list[Any]:
        """The metrics that `compile` uses."""
        return paper_metrics(self.tree)

    def compile(self, optimizer: Any = "auto", loss: Any = "auto", *args: Any, **kwargs: Any) -> None:
        """As in Keras, but `optimizer`, `loss` and `metrics` default to the paper's.

        The metric `"accuracy"` means the accuracy of the leaves.
        """
        kwargs.update(zip(("loss_weights", "metrics", "weighted_metrics"), args, strict=False))
        with self.replicas.scope():
            self._compile(optimizer, loss, **kwargs)

    def _compile(self, optimizer: Any, loss: Any, **kwargs: Any) -> None:
        if optimizer in ("auto", "adam"):
            optimizer = FusedAdam()
        optimizer = keras.optimizers.get(optimizer)
        scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer | None)
        if self.policy == "mixed_float16" and kwargs.get("auto_scale_loss", True) and not scaled:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        loss = self.default_loss() if loss == "auto" else loss
        if isinstance(loss, TreeLoss):
            layer = self.get_layer("scores")
            if loss.bound_to not in (None, layer):
                loss = type(loss).from_config(loss.get_config())
            loss.bind(layer)
        if kwargs.get("metrics", "auto") == "auto":
            kwargs["metrics"] = self.default_metrics()
        for key in ("metrics", "weighted_metrics"):
            if isinstance(kwargs.get(key), list | tuple):
                kwargs[key] = [
                    LevelAccuracy(self.tree, name=m) if m in _ACCURACY_NAMES else m for m in kwargs[key]
                ]
        super().compile(optimizer=optimizer, loss=loss, **kwargs)

    def compile_from_config(self, config: Config) -> None:
        config = keras.saving.deserialize_keras_object(config)
        # Whether XLA pays depends on the machine that loads the model, not on the one that saved it.
        self.compile(**{**config, "jit_compile": "auto"})
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def adapt(self, images: Any) -> None:
        """Measure the pixel scaling on images, or on the first batches of a data set.

        The first `fit` does this for you. Nothing else changes the scaling afterwards.
        """
        self.scaling.adapt(feed.check_images(feed.leading_images(images)[0], self.input_shape[1:]))

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """As in Keras. Labels are leaf ids, paths or soft targets, and `class_weight` is by leaf id."""
        if not self.compiled:
            raise ValueError(
                "Call `model.compile()` before `fit`. With no arguments it is the paper's set-up."
            )
        optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if isinstance(optimizer, Muon) and optimizer.spent:
            raise ValueError(
                "The learning rate has fallen to zero, as it does at the end of the fast recipe, so `fit` "
                "would learn nothing. Call `model.compile(...)` with a new optimiser first."
            )
        data = self._checked(x, y, sample_weight, labelled=True)
        if validation_data is not None:
            packed = tuple(validation_data) if isinstance(validation_data, list) else validation_data
            images, labels, weights = keras.utils.unpack_x_y_sample_weight(packed)
            validation_data = self._checked(images, labels, weights, labelled=True)
        elif validation_split:
            data, validation_data = feed.hold_out(data, validation_split)
        memory.require_room_to_train(self, feed.rows_per_batch(data, batch_size))
        if not self.scaling.adapted:
            images, data = feed.leading_images(data)
            self.adapt(images)
        data = self._weighed(data, class_weight)
        if validation_data is not None:
            size = kwargs.get("validation_batch_size") or batch_size
            validation_data = feed.in_batches(validation_data, size)
        # Each worker takes its part of the same batches.
        seed = 0 if self.replicas.several_workers else None
        x, y, sample_weight = feed.unpack(feed.in_batches(data, batch_size, shuffle, seed))
        self.calibration = None
        if batch_size != self._fit_batch_size:
            # The layers choose kernels by the batch size, which a trace that has met two sizes forgets.
            self.train_function, self._fit_batch_size = None, batch_size
        shuffle = shuffle and not feed.is_tf_dataset(x)
        return super().fit(
            x, y, batch_size, epochs, verbose, callbacks, 0.0, validation_data, shuffle, None, sample_weight,
            *args, **kwargs,
        )  # fmt: skip

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """As in Keras, with the labels and `class_weight` of `fit`. Call `adapt` first."""
        batch = self._weighed(self._checked(x, y, sample_weight, labelled=True), class_weight)
        self.calibration = None
        return super().train_on_batch(*batch, return_dict=return_dict)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """As in Keras, with the labels of `fit`."""
        x, y, weights = feed.unpack(
            feed.in_batches(self._checked(x, y, sample_weight, labelled=True), batch_size)
        )
        return super().evaluate(x, y, batch_size, verbose, weights, *args, **kwargs)

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> np.ndarray:
        """As in Keras: the scores of every node, `(n, tree.num_nodes)`, coarse level first."""
        data = self._checked(x)
        single = batch_size == 1 or (isinstance(data, feed.Arrays) and len(data.x) == 1)
        x, _, _ = feed.unpack(feed.in_batches(data, batch_size))
        if feed.is_tf_dataset(x) and device.fused_kernels() and self.replicas.count == 1:
            weights = prepared.prepare_all(self, bool(x.cardinality() != 1), batch_size)
            if single and device.small_convolutions_crawl():
                # Another structure gets a trace of its own, in which the layers can see the batch size.
                weights["single"] = 0
            x = feed.with_constant(x, weights) if weights else x
        return super().predict(x, batch_size, *args, **kwargs)

    def predict_step(self, *args: Any) -> Any:
        if isinstance(args[0], dict) and "constant" in args[0]:
            with prepared.using(args[0]["constant"]):
                return super().predict_step(args[0]["batch"])
        return super().predict_step(*args)

    def probabilities(self, x: Any, batch_size: int | None = None) -> np.ndarray:
        """The scores of `predict`, divided within each level by their sum (Eq. 3 of the paper)."""
        levels = self.tree.split(self.predict(x, batch_size, verbose=0))
        return np.concatenate([level / level.sum(axis=-1, keepdims=True) for level in levels], axis=-1)

    def calibrate(self, x: Any, y: Any = None, batch_size: int | None = None) -> None:
        """Fit the confidences of `classify` to images that the model has not trained on.

        Pass images and labels, or a `Split`. The result is saved with the model, and `predict` is unchanged.
        """
        if not isinstance(x, Split) and y is None:
            raise ValueError("The labels `y` are missing. Pass images and labels, or a Split.")
        split = x if isinstance(x, Split) else Split(self.tree, x, y)
        self.tree.require_same_ids(split.tree, "the model", "the data")
        ids = split.ids if isinstance(split, FileSplit) else targets.id_table(self.tree, split.labels)
        start = calibration.default_weights(self.tree, getattr(self, "loss", None))
        self.calibration = calibration.fit_weights(
            self.tree, inference.scores(self, split, batch_size), ids, start
        )

    def classify(
        self,
        x: Any,
        min_confidence: float = 0.0,
        top_k: int = 1,
        within: str | Sequence[str] = (),
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """The likeliest real path of each image, with a confidence per level that never rises with depth.

        Args:
            x: Images as for `predict`; or image files, folders or tables of them.
            min_confidence: Leave empty the levels whose confidence is lower.
            top_k: Give up to this many paths an image, with a `path_rank` column.
            within: A path that every image is known to lie under. Confidences are then given that fact.
            batch_size: By default it follows from the images' size.

        Returns:
            The columns `<level>` and `<level>_confidence`, indexed by the image's position. For files
            there is also `file`, and `error` if any is unreadable.
        """
        question = Question(self.tree, min_confidence, top_k, within)
        if self.calibration is None:
            warnings.warn(
                "The confidences are not calibrated. Call `model.calibrate(x, y)` with held-out images.",
                stacklevel=2,
            )
        if files.names_files(x):
            return inference.classify_files(self, files.list_images(x), question, batch_size)
        return question.table(question.answer(inference.scores(self, x, batch_size), self.confidence_weights))

    def get_config(self) -> Config:
        return {
            "format_version": FORMAT_VERSION,
            **({} if self.calibration is None else {"calibration": self.calibration.tolist()}),
            "tree": self.tree.get_config(),
            "input_shape": self.input_shape[1:],
            "scaling": self.scaling.mode,
            "precision": self.precision,
            "name": self.name,
            "trainable": self.trainable,
            "frozen": [layer.name for layer in self.layers if not layer.trainable],
        }

    @classmethod
    def from_config(cls, config: Config) -> TreeClassifier:
        config = dict(config)
        require_known_version("This model", config.pop("format_version", 1), FORMAT_VERSION)
        frozen, weights = config.pop("frozen"), config.pop("calibration", None)
        model = cls(**config)
        model.calibration = None if weights is None else np.array(weights)
        # Setting a nested model's flag would overwrite those of its layers.
        for layer in (layer for layer in model.layers if layer.trainable == (layer.name in frozen)):
            layer.trainable = layer.name not in frozen
        return model

    def _checked(self, x: Any, y: Any = None, sample_weight: Any = None, labelled: bool = False) -> Any:
        data = feed.check(self.tree, self.input_shape[1:], x, y, sample_weight, labelled)
        if isinstance(data, feed.Arrays):
            self.scaling.refuse_fractions(data.x)
        return data

    def _weighed(self, data: Any, class_weight: dict[int, float] | None) -> Any:
        return (
            feed.map_batches(data, targets.class_weigher(self.tree, class_weight)) if class_weight else data
        )
