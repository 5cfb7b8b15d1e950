"""Small models, trees and backend-neutral gradients for the tests."""

import itertools

import keras
import numpy as np
from hypothesis import strategies as st
from keras import ops

import hdcaps_tf as hd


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
