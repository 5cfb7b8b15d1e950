"""The weight of each level's loss, as state that a model owns."""

from typing import Any

import keras
import numpy as np

from hdcaps_tf.common import Config, Shape, Tensor, serializable
from hdcaps_tf.tree import LabelTree, as_tree


def initial_level_weights(tree: LabelTree) -> np.ndarray:
    """The paper's starting weights: proportional to `1 - classes in the level / all classes`."""
    if tree.depth == 1:
        return np.ones(1)
    return (1 - np.array(tree.sizes) / tree.num_nodes) / (tree.depth - 1)


@serializable
class LevelWeights(keras.layers.Layer):
    """Pass scores through unchanged, and hold the level weights of the loss in `values`.

    Keras neither saves a variable that only a loss holds nor lets it change under JAX. End your own
    model with this layer to train it with `DynamicLossWeights`.

    Args:
        tree: The label tree. The weights start at the paper's values for it.
    """

    def __init__(self, tree: LabelTree | Config, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.tree = as_tree(tree)
        self.values = self.add_weight(
            shape=(self.tree.depth,),
            initializer=keras.initializers.Constant(initial_level_weights(self.tree)),
            dtype="float32",
            trainable=False,
            autocast=False,
            name="values",
        )

    def call(self, scores: Tensor) -> Tensor:
        return scores

    def compute_output_spec(self, scores: Tensor) -> Tensor:
        return keras.KerasTensor(scores.shape, scores.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {**super().get_config(), "tree": self.tree.get_config()}
