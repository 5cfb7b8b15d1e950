import keras
import numpy as np
import pytest
import reference
from helpers import Tiny, numpy, random_data, tree_of

import hdcaps_tf as hd


def plain_model(tree, level_weights=True):
    layers = [keras.Input((4, 4, 1)), hd.layers.PrimaryCapsules(4), hd.layers.SecondaryCapsules(18, 4)]
    return keras.Sequential(
        [*layers, hd.layers.CapsuleLength(), *[hd.layers.LevelWeights(tree)] * level_weights]
    )


def fit(model, x, y, epochs=2):
    return model.fit(x, y, epochs=epochs, callbacks=[hd.callbacks.DynamicLossWeights()], verbose=0).history


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.both)])
@pytest.mark.parametrize("build", [Tiny, plain_model])
def test_weights_follow_the_errors_and_reach_the_loss(tree, build, xla, tmp_path):
    model, (x, y) = build(tree), random_data(tree, 40)
    loss, metrics = hd.losses.HierarchicalLoss(tree), hd.metrics.level_accuracies(tree)
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=metrics, jit_compile=xla)
    model.save(tmp_path / "m.keras")
    for each in (model, keras.saving.load_model(tmp_path / "m.keras")):
        history = fit(each, x, y)
        scores, start = numpy(each(x)), np.array([4, 3, 2]) / 9
        errors = [
            np.mean(s.argmax(-1) != t) for s, t in zip(tree.split(scores), tree.ancestors[y].T, strict=True)
        ]
        for epoch, weights in enumerate([start, start * errors / (start @ errors)]):
            assert [history[f"{name}_weight"][epoch] for name in tree.level_names] == pytest.approx(weights)
            expected = reference.hierarchical_losses(tree, tree.encode(y), scores, weights).mean()
            assert history["loss"][epoch] == pytest.approx(expected, rel=1e-3)


def test_one_level_keeps_its_weight():
    model = Tiny(tree_of(3))
    model.compile()
    assert fit(model, *random_data(model.tree, 9))["label_weight"] == [1, 1]


def test_an_epoch_without_a_mistake_keeps_the_weights(tree):
    model, (x, _) = Tiny(tree), random_data(tree, 9)
    model.adapt(x)
    model.compile(keras.optimizers.SGD(0.0), hd.losses.HierarchicalLoss(tree, level_weights=[1, 2, 3]))
    assert fit(model, x, numpy(model(x)))["fine_weight"] == [3, 3]


@pytest.mark.parametrize(
    ("layer", "loss", "message"),
    [
        (False, True, "End the model with"),
        (True, False, "Compile the model with"),
        (True, True, "level_accuracies"),
    ],
)
def test_it_says_what_is_missing(tree, layer, loss, message):
    model, (x, y) = plain_model(tree, layer), random_data(tree, 4)
    model.compile("sgd", hd.losses.HierarchicalLoss(tree) if loss else "mse")
    with pytest.raises(ValueError, match=message):
        fit(model, x, tree.encode(y))
