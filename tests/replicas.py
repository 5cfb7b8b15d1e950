"""Run as a program by `test_distribute.py`: TensorFlow fixes its devices and its cluster when it starts."""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
from helpers import Normed, TinyDecoding, random_data, tree_of

import hdcaps_tf as hd
from experiments import models, table1
from hdcaps_tf.distribute import Replicas


def train(scope, folder):
    """The logs and scores of both recipes. A last batch of one image leaves a replica without any."""
    found, recipes = {}, hd.recipes
    for name, build, tree, count, recipe in [
        ("paper", Normed, tree_of(2, 6), 21, recipes.PaperRecipe(batch_size=16)),
        ("fast", partial(TinyDecoding, stem=True), tree_of(6), 17, recipes.FastRecipe(batch_sizes=(16, 16))),
    ]:
        data = hd.data.Dataset(hd.data.Split(tree, *random_data(tree, count, (9, 9, 1))))
        keras.utils.set_random_seed(0)
        with scope():
            model = build(tree, data.image_shape)
        validation = data.train if name == "paper" else None
        logs = hd.train(
            model, data, recipe, 2, validation=validation, checkpoint_dir=folder / name, verbose=0
        )
        copies = getattr(model.level_weights.value, "values", [model.level_weights])
        found[name] = {
            **{key: values for key, values in logs.history.items() if key != "seconds"},
            "scores": model.predict(data.train.images, verbose=0).tolist(),
            "level_weights": [copy.numpy().tolist() for copy in copies],
        }
    return found


if __name__ == "__main__":
    import tensorflow as tf

    strategy, folder, report = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    if strategy == "mirrored":
        devices = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    written = []
    sys.addaudithook(lambda event, args: event == "os.rename" and written.append(str(args[1])))
    models.MODELS["hd-capsnet"] = replace(models.MODELS["hd-capsnet"], build=Normed)
    flags = f"--quick --models hd-capsnet --train-size 64 --epochs 1 --strategy {strategy} --output {folder}"
    table1.main(flags.split())
    replicas = Replicas.current()
    found = {"count": replicas.count, "runs": train(replicas.scope, folder)}
    report.write_text(json.dumps({**found, "written": [name for name in written if str(folder) in name]}))
