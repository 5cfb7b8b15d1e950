"""HD-CapsNet."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Config, Shape, Tensor, positive_int, serializable
from hdcaps_tf.data import feed
from hdcaps_tf.layers import CapsuleLength, PrimaryCapsules, SecondaryCapsules, SkipConnection
from hdcaps_tf.layers.convolution import TRUNK_FILTERS, trunk
from hdcaps_tf.losses import HierarchicalLoss
from hdcaps_tf.tree import LabelTree, as_tree


class LevelCapsules(NamedTuple):
    """One level's capsules `(n, classes, dim)` and the couplings `(n, inputs, classes)` that made them."""

    vectors: np.ndarray
    couplings: np.ndarray


@serializable
class HDCapsNet(TreeClassifier):
    """HD-CapsNet (Noor et al., Neurocomputing 2024): one layer of class capsules per level of a tree.

    It maps images `(batch, height, width, channels)` to capsule lengths `(batch, tree.num_nodes)`.

    Args:
        tree: The label tree.
        input_shape: `(height, width, channels)`, at least 16 pixels each way.
        capsule_dims: The capsule size of each level. By default 8 for the leaves, doubling upwards
            to at most 32: the paper's 32, 16, 8 for three levels.
        skip_connections: Whether each level sees the primary capsules as well as the level above.
        consistency_weight: The share of the consistency term in the default loss.
        routings: The number of routing iterations.
        scaling: `"standardize"` or `"unit"`; see `hd.layers.PixelScaling`.
        precision: `"auto"` is mixed bfloat16 where the hardware has it and float32 elsewhere.
            `"float32"`, `"mixed_bfloat16"` and `"mixed_float16"` force a policy.
    """

    def __init__(
        self,
        tree: LabelTree | Config,
        input_shape: Shape,
        capsule_dims: Sequence[int] | None = None,
        skip_connections: bool = True,
        consistency_weight: float = 0.2,
        routings: int = 2,
        scaling: str = "standardize",
        precision: str = "auto",
        name: str = "hd_capsnet",
        **kwargs: Any,
    ) -> None:
        tree = as_tree(tree)
        sizes, dims = tree.sizes, _capsule_dims(capsule_dims, tree.depth)

        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            capsules = primary = PrimaryCapsules(8, dtype=dtype, name="primary")(trunk(pixels, dtype))
            lengths = []
            for level, (size, dim) in enumerate(zip(sizes, dims, strict=True), start=1):
                if level > 1 and skip_connections:
                    capsules = SkipConnection(dtype=dtype, name=f"skip{level}")([primary, capsules])
                layer = SecondaryCapsules(size, dim, routings, dtype=dtype, name=f"capsules{level}")
                capsules = layer(capsules)
                lengths.append(CapsuleLength(name=f"lengths{level}")(capsules))
            return lengths

        min_size = 2 ** len(TRUNK_FILTERS)
        super().__init__(tree, input_shape, network, min_size, scaling, precision, name=name, **kwargs)
        self.capsule_dims = dims
        self.skip_connections = skip_connections
        self.consistency_weight = consistency_weight
        self.routings = routings

    def default_loss(self) -> keras.losses.Loss:
        return HierarchicalLoss(self.tree, self.consistency_weight)

    def capsules(self, x: Any, batch_size: int | None = None) -> dict[str, LevelCapsules]:
        """The capsule vectors and routing couplings of images `x`, by level name.

        A level's inputs are the primary capsules followed by the capsules of the level above.
        """
        outputs = []
        for level in range(1, self.tree.depth + 1):
            layer = self.get_layer(f"capsules{level}")
            outputs.extend(layer(self._input_of(level), return_couplings=True))
        images, _, _ = feed.unpack(feed.in_batches(self._checked(x), batch_size))
        arrays = keras.Model(self.input, outputs).predict(images, batch_size, verbose=0)
        return {
            name: LevelCapsules(*arrays[2 * i : 2 * i + 2]) for i, name in enumerate(self.tree.level_names)
        }

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "capsule_dims": tuple(self.capsule_dims),
            "skip_connections": self.skip_connections,
            "consistency_weight": self.consistency_weight,
            "routings": self.routings,
        }

    def _input_of(self, level: int) -> Tensor:
        source = f"skip{level}" if self.skip_connections else f"capsules{level - 1}"
        return self.get_layer(source if level > 1 else "primary").output


def _capsule_dims(dims: Sequence[int] | None, depth: int) -> tuple[int, ...]:
    if dims is None:
        return tuple(min(32, 8 * 2**height) for height in reversed(range(depth)))
    if np.shape(dims) != (depth,):
        raise ValueError(f"`capsule_dims` needs one size for each of the {depth} levels. Received: {dims}")
    return tuple(positive_int("capsule_dims", dim) for dim in dims)
