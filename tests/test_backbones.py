import keras
import numpy as np
import pytest
from helpers import numpy, random_data, relative_error, tree_of
from keras import layers

import hdcaps_tf as hd


def network(shape=(None, None, 3), name="small"):
    images = keras.Input(shape)
    x = layers.BatchNormalization(name="norm")(layers.Conv2D(12, 3, strides=2, name="conv")(images))
    return keras.Model(images, layers.ReLU()(x), name=name)


def features(model, x):
    pixels = keras.Model(model.input, model.get_layer("backbone_scaling").output)(x.astype("float32"))
    return numpy(pixels), numpy(model.get_layer("backbone")(pixels))


@pytest.mark.both
@pytest.mark.parametrize("frozen", [False, True])
def test_a_backbone_trains_gently_or_not_at_all_and_is_saved(frozen, tree, tmp_path):
    original, (x, y) = network(), random_data(tree, 32, (8, 8, 1))
    before = original.get_weights()
    model = hd.HDCapsNet(tree, (8, 8, 1), backbone=hd.Backbone(original, 1 / 255, frozen=frozen))
    hd.train(model, hd.data.Dataset(hd.data.Split(tree, x, y)), "fast", 1, verbose=0)
    change = relative_error(model.get_layer("backbone").get_layer("conv").kernel, before[0])
    assert change == 0 if frozen else 0 < change < 0.05
    np.testing.assert_array_equal(original.get_weights()[0], before[0])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_variables) == len(model.trainable_variables)
    assert relative_error(loaded.predict(x), model.predict(x)) < 1e-5


@pytest.mark.parametrize("build", [hd.HDCapsNet, hd.SoftmaxHeads])
@pytest.mark.parametrize("backbone", [None, network])
def test_a_pooled_head_does_not_grow_with_the_image(build, backbone, tree):
    models = (build(tree, (n, n, 3), backbone=backbone and backbone(), pooled=True) for n in (16, 80))
    assert len({model.count_params() for model in models}) == 1


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("resnet50", "resnet"),
        ("resnet50v2", "resnet_v2"),
        ("mobilenetv2_1.00_224", "mobilenet_v2"),
        ("densenet121", "densenet"),
        ("efficientnetb0", "efficientnet"),
    ],
)
def test_keras_applications_get_their_own_scaling(name, module, tree):
    original, (x, _) = network(name=name), random_data(tree, 2, (8, 8, 3))
    expected = getattr(keras.applications, module).preprocess_input(x.astype("float32"))
    pixels, found = features(hd.SoftmaxHeads(tree, (8, 8, 3), backbone=original, precision="float32"), x)
    assert relative_error(pixels, expected) < 1e-5 and relative_error(found, original(expected)) < 1e-4


class Tokens(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(5)

    def call(self, images):
        return self.dense(keras.ops.reshape(images, (-1, 16, 12)))


@pytest.mark.parametrize(
    "make",
    [
        Tokens,
        lambda: network((20, 20, 3)),
        lambda: keras.Sequential([layers.Rescaling(1 / 255), network(), layers.GlobalMaxPooling2D()]),
    ],
    ids=["subclassed", "of a fixed size", "nested"],
)
def test_any_keras_model_is_a_backbone(make, tree):
    original, (x, _) = make(), random_data(tree, 2, (8, 8, 3))
    model = hd.HDCapsNet(tree, (8, 8, 3), backbone=original, precision="float32")
    pixels, found = features(model, x)
    assert relative_error(found, original(pixels)) < 1e-4 and model(x).shape == (2, tree.num_nodes)


@pytest.mark.presets
def test_a_keras_hub_preset_with_its_scaling(tree, tmp_path):
    hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    original = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = hub.layers.ResNetImageConverter(scale=[0.01, 0.02, 0.03], offset=[-1, -2, -3])
    for part in (original, converter):
        part.save_to_preset(str(tmp_path))
    model, (x, _) = (
        hd.HDCapsNet(tree, (16, 16, 3), backbone=str(tmp_path), precision="float32"),
        random_data(tree, 2, (16, 16, 3)),
    )
    assert relative_error(features(model, x)[1], original(converter(x.astype("float32")))) < 1e-4
    assert "keras_hub" not in str(model.get_config()["backbone"]["network"])
    with pytest.raises(ValueError, match="Cannot load the backbone"):
        hd.Backbone.of("no_such_preset")


def test_capsules_tell_apart_two_classes_of_opposite_features():
    tree, y = tree_of(2), np.arange(32) % 2
    x = np.broadcast_to(np.array([(220, 30, 30), (30, 220, 220)], "uint8")[y, None, None], (32, 4, 4, 3))
    keras.utils.set_random_seed(0)
    linear = keras.Sequential([keras.Input((4, 4, 3)), layers.Conv2D(256, 1)])
    model = hd.HDCapsNet(tree, (4, 4, 3), backbone=hd.Backbone(linear, 1 / 255, frozen=True))
    hd.train(model, hd.data.Dataset(hd.data.Split(tree, x, y)), "fast", 6, verbose=0)
    scores = numpy(model(x[:2]))
    assert (scores.diagonal() > scores[:, ::-1].diagonal() + 0.1).all()
