"""Small models, trees and backend-neutral gradients for the tests."""

import gzip
import itertools
import struct

import keras
import numpy as np
from hypothesis import strategies as st
from keras import ops

import hdcaps_tf as hd
import lecaps_tf as le
from hdcaps_tf.datasets import idx
from hdcaps_tf.layers.convolution import conv_stack


def numpy(tensor):
    return np.asarray(ops.convert_to_numpy(ops.cast(tensor, "float32")))


def relative_error(found, expected):
    return np.linalg.norm(numpy(found) - numpy(expected)) / np.linalg.norm(numpy(expected))


def tree_of(*sizes):
    if len(sizes) == 1:
        return hd.LabelTree.flat(sizes[0])
    return hd.LabelTree.from_parents([np.arange(b) % a for a, b in itertools.pairwise(sizes)])


@st.composite
def trees(draw, min_depth=1):
    sizes = np.cumsum(draw(st.lists(st.integers(0, 4), min_size=min_depth, max_size=5))) + draw(
        st.integers(2, 3)
    )
    if len(sizes) == 1:
        return hd.LabelTree.flat(sizes[0])
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    pairs = itertools.pairwise(sizes)
    return hd.LabelTree.from_parents(
        [rng.permutation([*range(a), *rng.integers(a, size=b - a)]) for a, b in pairs]
    )


@keras.saving.register_keras_serializable(package="tests")
class Tiny(hd.TreeClassifier):
    """A classifier that builds in no time, for tests of what all classifiers share."""

    def __init__(self, tree, input_shape=(4, 4, 1), **kwargs):
        sizes = hd.tree.as_tree(tree).sizes

        def network(pixels, dtype):
            primary = hd.layers.PrimaryCapsules(4, dtype=dtype)(pixels)
            return [
                hd.layers.CapsuleLength()(hd.layers.SecondaryCapsules(n, 4, dtype=dtype)(primary))
                for n in sizes
            ]

        super().__init__(tree, input_shape, network, **{"precision": "float32", **kwargs})


@keras.saving.register_keras_serializable(package="tests")
class Normed(hd.TreeClassifier):
    """A small classifier with a convolution and batch normalisation, as the real ones have."""

    def __init__(self, tree, input_shape=(4, 4, 1), **kwargs):
        def network(pixels, dtype):
            features = conv_stack(keras.layers.Conv2D(5, 2, 2)(pixels), 8, 1, dtype, "block")
            primary = hd.layers.PrimaryCapsules(8)(features)
            sizes = hd.tree.as_tree(tree).sizes
            return [hd.layers.CapsuleLength()(hd.layers.SecondaryCapsules(n, 4)(primary)) for n in sizes]

        super().__init__(tree, input_shape, network, **{"precision": "float32", **kwargs})

    def default_metrics(self):
        return hd.metrics.level_accuracies(self.tree)


@keras.saving.register_keras_serializable(package="tests")
class TinyDecoding(le.ReconstructingClassifier):
    """The same for what flat classifiers with a decoder share."""

    def __init__(self, tree, input_shape=(4, 4, 1), dropout=0.0, stem=False, **kwargs):
        def encoder(pixels, classes, dtype):
            pixels = le.layers.Stem()(pixels) if stem else pixels
            primary = le.layers.CapsuleDropout(dropout)(hd.layers.PrimaryCapsules(4)(pixels))
            return le.layers.ClassCapsules(classes, 4)(primary)

        super().__init__(
            tree, input_shape, encoder, le.layers.DenseDecoder, 1, **{"precision": "float32", **kwargs}
        )
        self.dropout, self.stem = dropout, stem

    def get_config(self):
        return {**super().get_config(), "dropout": self.dropout, "stem": self.stem}


def random_data(tree, count, shape=(4, 4, 1), seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(256, size=(count, *shape), dtype="uint8"), rng.permutation(count) % tree.num_leaves


def gradients(layer, x, loss, training=True):
    """The output, and the gradients of `loss(output)` for the input and then each trainable weight."""
    x = ops.convert_to_tensor(x)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(x)
            output = layer(x, training=training)
            value = loss(output)
        return output, tape.gradient(value, [x, *layer.trainable_variables])
    import jax

    if not layer.built:
        layer.build(x.shape)

    def run(x, weights):
        state = [v.value for v in layer.non_trainable_variables]
        output, state = layer.stateless_call(weights, state, x, training=training)
        return loss(output), (output, state)

    weights = [v.value for v in layer.trainable_variables]
    (by_input, by_weight), (output, state) = jax.jit(jax.grad(run, (0, 1), has_aux=True))(x, weights)
    for variable, value in zip(layer.non_trainable_variables, state, strict=True):
        variable.assign(value)
    return output, [by_input, *by_weight]


def write_idx(folder, data, suffix=".gz"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(idx.NAMES, [*data.train.arrays(), *data.test.arrays()], strict=True):
        array = array.squeeze().astype("uint8")
        content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        (folder / (name + suffix)).write_bytes(gzip.compress(content) if suffix else content)


def write_digits(folder, count=120):
    """Random images in MNIST's files, which begin with MNIST's labels."""
    tree = hd.LabelTree.flat(10)
    images, labels = random_data(tree, count, (28, 28, 1))
    labels[:10] = [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    data = hd.data.Dataset(hd.data.Split(tree, images, labels), hd.data.Split(tree, images[:20], labels[:20]))
    write_idx(folder, data)
    return data
