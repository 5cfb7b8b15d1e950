"""HD-CapsNet, and its trunk under plain softmax heads."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from hdcaps_tf import memory
from hdcaps_tf.backbones import Backbone
from hdcaps_tf.classifier import TreeClassifier
from hdcaps_tf.common import Config, Shape, Tensor, positive_int, serializable
from hdcaps_tf.data import feed
from hdcaps_tf.layers import CapsuleLength, PrimaryCapsules, SecondaryCapsules, SkipConnection
from hdcaps_tf.layers.convolution import MIN_SIZE, batch_norm, trunk
from hdcaps_tf.losses import HierarchicalLoss
from hdcaps_tf.tree import LabelTree, as_tree

_PAPER_DEPTH, _PRIMARY_DIM = 3, 8
# Capsules are as long for `-x` as for `x`, and centred features put two classes at just such points.
_MEAN_FOR_CAPSULES = 0.5


class LevelCapsules(NamedTuple):
    """One level's capsules `(n, classes, dim)` and the couplings `(n, inputs, classes)` that made them."""

    vectors: np.ndarray
    couplings: np.ndarray


class _OnFeatures(TreeClassifier):
    """A `head`, from features to each level's scores, on HD-CapsNet's trunk or on a backbone."""

    def __init__(
        self,
        tree: LabelTree | Config,
        input_shape: Shape,
        head: Callable[[Tensor, str], list[Tensor]],
        backbone: Any = None,
        pooled: bool = False,
        scaling: str = "standardize",
        **kwargs: Any,
    ) -> None:
        base = None if backbone is None else Backbone.of(backbone)

        def network(pixels: Tensor, dtype: str) -> list[Tensor]:
            features = base.features(pixels, dtype) if base else trunk(pixels, dtype)
            mean = 0.0 if self.gives_probabilities else _MEAN_FOR_CAPSULES
            return head(_pool(features, mean, dtype) if base or pooled else features, dtype)

        super().__init__(
            tree, input_shape, network, 1 if base else MIN_SIZE, "unit" if base else scaling, **kwargs
        )
        self.backbone, self.pooled = base and replace(base, network=self.get_layer("backbone")), pooled

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            **({"backbone": self.backbone.get_config()} if self.backbone else {}),
            **({"pooled": True} if self.pooled else {}),
        }


@serializable
class HDCapsNet(_OnFeatures):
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
        backbone: A keras-hub preset's name, a Keras model or an `hd.Backbone`, in the place of the trunk.
            It brings its own scaling, and its features are always pooled.
        pooled: Average the features over the image, so that the capsules do not grow with its size.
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
        backbone: Any = None,
        pooled: bool = False,
        name: str = "hd_capsnet",
        **kwargs: Any,
    ) -> None:
        tree = as_tree(tree)
        sizes, dims = tree.sizes, _capsule_dims(capsule_dims, tree.depth)

        def head(features: Tensor, dtype: str) -> list[Tensor]:
            capsules = primary = PrimaryCapsules(_PRIMARY_DIM, dtype=dtype, name="primary")(features)
            outputs, values = [*map(math.prod, zip(sizes, dims, strict=True))], math.prod(primary.shape[1:])
            inputs = [values, *(above + skip_connections * values for above in outputs[:-1])]
            memory.require_room_to_build(sum(map(math.prod, zip(inputs, outputs, strict=True))))
            lengths = []
            for level, (size, dim) in enumerate(zip(sizes, dims, strict=True), start=1):
                if level > 1 and skip_connections:
                    capsules = SkipConnection(dtype=dtype, name=f"skip{level}")([primary, capsules])
                fades = level > 1 and not skip_connections and len(sizes) > _PAPER_DEPTH
                initializer = _length_keeping(capsules.shape[1], size, dim) if fades else None
                layer = SecondaryCapsules(
                    size, dim, routings, initializer, dtype=dtype, name=f"capsules{level}"
                )
                capsules = layer(capsules)
                lengths.append(CapsuleLength(name=f"lengths{level}")(capsules))
            return lengths

        super().__init__(
            tree, input_shape, head, backbone, pooled, scaling, precision=precision, name=name, **kwargs
        )
        self.capsule_dims = dims
        self.skip_connections = skip_connections
        self.consistency_weight = consistency_weight
        self.routings = routings

    def default_loss(self) -> keras.losses.Loss:
        return HierarchicalLoss(self.tree, self.consistency_weight)

    def capsules(self, x: Any, batch_size: int = 32) -> dict[str, LevelCapsules]:
        """The capsule vectors and routing couplings of an array of images, by level name.

        A level's inputs are the primary capsules followed by the capsules of the level above.
        """
        layers = [self.get_layer(f"capsules{level}") for level in range(1, self.tree.depth + 1)]
        inputs = keras.Model(self.input, [layer.input for layer in layers])

        def routed(images: np.ndarray) -> list[LevelCapsules]:
            pairs = zip(layers, keras.tree.flatten(inputs(images)), strict=True)
            return [LevelCapsules(*layer(capsules, return_couplings=True)) for layer, capsules in pairs]

        levels = feed.by_batches(routed, batch_size, feed.check_images(x, self.input_shape[1:]))
        return dict(zip(self.tree.level_names, levels, strict=True))

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "capsule_dims": tuple(self.capsule_dims),
            "skip_connections": self.skip_connections,
            "consistency_weight": self.consistency_weight,
            "routings": self.routings,
        }


@serializable
class SoftmaxHeads(_OnFeatures):
    """HD-CapsNet's trunk with one dense softmax layer per level: the control for what capsules add.

    It maps images to probabilities `(batch, tree.num_nodes)`. The arguments are those of `HDCapsNet`.
    """

    gives_probabilities = True

    def __init__(
        self, tree: LabelTree | Config, input_shape: Shape, name: str = "softmax_heads", **kwargs: Any
    ) -> None:
        sizes = as_tree(tree).sizes

        def head(maps: Tensor, dtype: str) -> list[Tensor]:
            features = keras.layers.Flatten(dtype=dtype, name="features")(maps)
            return [
                keras.layers.Dense(size, "softmax", dtype="float32", name=f"head{level}")(features)
                for level, size in enumerate(sizes, start=1)
            ]

        super().__init__(tree, input_shape, head, name=name, **kwargs)


def _pool(features: Tensor, mean: float, dtype: str) -> Tensor:
    """One normalised vector per image, which zeros fill up to whole primary capsules."""
    if positions := tuple(range(1, len(features.shape) - 1)):
        features = ops.mean(features, axis=positions)
    features = batch_norm(dtype, "pooled_norm", beta_initializer=keras.initializers.Constant(mean))(features)
    return (
        ops.pad(features, ((0, 0), (0, lack))) if (lack := -features.shape[-1] % _PRIMARY_DIM) else features
    )


def _length_keeping(inputs: int, outputs: int, dim: int) -> keras.initializers.Initializer:
    """Matrices under which capsules start long enough to survive a deep chain.

    Squash squares a short length. From the paper's deviation of 0.1, five levels without skip
    connections would underflow to zero, and so would every gradient.
    """
    return keras.initializers.RandomNormal(stddev=3 * outputs / (inputs * dim) ** 0.5)


def _capsule_dims(dims: Sequence[int] | None, depth: int) -> tuple[int, ...]:
    if dims is None:
        return tuple(min(32, 8 * 2**height) for height in reversed(range(depth)))
    if np.shape(dims) != (depth,):
        raise ValueError(f"`capsule_dims` needs one size for each of the {depth} levels. Received: {dims}")
    return tuple(positive_int("capsule_dims", dim) for dim in dims)
