"""Callbacks for training down a label tree."""

import keras
import numpy as np
from keras import ops

from hdcaps_tf.common import Config, layers_within
from hdcaps_tf.layers.level_weights import LevelWeights, initial_level_weights
from hdcaps_tf.losses import TreeLoss


class DynamicLossWeights(keras.callbacks.Callback):
    """After each epoch, shift the loss towards the levels that still make mistakes.

    A level's new weight is proportional to its training error times its starting weight in the paper.
    An epoch without a mistake leaves the weights as they are. The weights that an epoch trained with
    are logged as `<level name>_weight`.

    The model needs a `LevelWeights` layer, a `HierarchicalLoss`, and a `LevelAccuracy` for each level.
    `HDCapsNet.compile()` gives all three.
    """

    def on_train_begin(self, logs: Config | None = None) -> None:
        loss = self.model.loss
        if not isinstance(loss, TreeLoss):
            raise ValueError(
                "DynamicLossWeights has no level weights to change. "
                f"Compile the model with `hd.losses.HierarchicalLoss(tree)`, not {loss!r}."
            )
        layers = [layer for layer in layers_within(self.model) if isinstance(layer, LevelWeights)]
        if len(layers) != 1:
            raise ValueError(
                f"DynamicLossWeights needs the loss to be bound to one LevelWeights layer; the model has "
                f"{len(layers)}. End the model with `hd.layers.LevelWeights(tree)`."
            )
        self._layer = layers[0]
        if loss.bound_to is not self._layer:
            loss.bind(self._layer)
            self.model.make_train_function(force=True)
            self.model.make_test_function(force=True)

    def on_train_batch_end(self, batch: int, logs: Config | None = None) -> None:
        missing = [key for key in self._accuracy_keys() if key not in (logs or {})]
        if missing:
            raise ValueError(
                f"DynamicLossWeights reads {', '.join(missing)} from the logs. "
                "Add `*hd.metrics.level_accuracies(tree)` to the metrics that you pass to `compile`."
            )

    def on_epoch_end(self, epoch: int, logs: Config | None = None) -> None:
        if not logs:
            return
        tree, weights = self._layer.tree, self._layer.values
        for name, weight in zip(tree.level_names, ops.convert_to_numpy(weights), strict=True):
            logs[f"{name}_weight"] = float(weight)
        shares = initial_level_weights(tree) * np.array([1 - logs[key] for key in self._accuracy_keys()])
        if shares.sum() > 0:
            weights.assign(shares / shares.sum())

    def _accuracy_keys(self) -> list[str]:
        return [f"{name}_accuracy" for name in self._layer.tree.level_names]
