"""Condition-CNN (Kolisnik et al. 2021).

Its repository also shears, zooms and flips the images. Whether the HD-CapsNet paper did is unknown.
We do not.
"""

from typing import Any

import keras
from keras import layers, ops

from experiments.baselines import parts
from experiments.baselines.recipes import StagedRecipe
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Shape, Tensor, serializable
from hdcaps_tf.layers.convolution import MIN_SIZE, conv_stack, trunk
from hdcaps_tf.targets import level_targets


def recipe(dataset: str) -> StagedRecipe:
    """The same for every data set."""
    return StagedRecipe(100, 128, "momentum", ((0, (1.0, 1.0, 1.0)),))


@serializable
class ConditionCNN(TreeClassifier):
    """A branch per level, to whose logits the level above adds a learnt prior.

    The scores always rest on the predicted parents. Only the training loss uses the true ones.
    """

    gives_probabilities = True

    def __init__(self, tree: Any, input_shape: Shape, **kwargs: Any) -> None:
        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            shared, sizes = trunk(pixels, dtype), parts.three_levels(tree)
            branches = [conv_stack(shared, 512, 3, dtype, f"branch{level}") for level in range(3)]
            scores = [parts.head(branches[0], 256, sizes[0], dtype)]
            for level, width in ((1, 1024), (2, 4096)):
                x = layers.Dense(sizes[level], "relu", dtype="float32")(
                    parts.hidden(branches[level], width, dtype)
                )
                scores.append(_Conditioned(dtype="float32", name=f"condition{level}")(x, scores[-1]))
            return scores

        super().__init__(tree, input_shape, network, MIN_SIZE, **kwargs)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if training:
            scores, truth = self.tree.split(y_pred), level_targets(self.tree, y)
            # Adding the prior of (true parent - predicted parent) swaps one for the other in the logits.
            taught = [
                self.get_layer(f"condition{i}")(ops.log(scores[i] + 1e-30), truth[i - 1] - scores[i - 1])
                for i in (1, 2)
            ]
            y_pred = ops.concatenate([scores[0], *taught], axis=-1)
        return super().compute_loss(x, y, y_pred, sample_weight, training)


class _Conditioned(layers.Layer):
    def build(self, logits_shape: Shape, parents_shape: Shape) -> None:
        shape = (parents_shape[-1], logits_shape[-1])
        self.priors = self.add_weight(shape, "zeros", constraint=_positive_unit_rows, name="priors")

    def call(self, logits: Tensor, parents: Tensor) -> Tensor:
        return ops.softmax(logits + ops.matmul(parents, self.priors))


def _positive_unit_rows(priors: Tensor) -> Tensor:
    return keras.constraints.UnitNorm(axis=1)(ops.relu(priors))
