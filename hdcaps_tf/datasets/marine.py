"""The first three levels of Marine-Tree's combined set (Boone-Sifuentes et al. 2022).

Its tree is read from the download. The one here has only the right sizes, for counting parameters.
"""

from pathlib import Path

import numpy as np

from hdcaps_tf.datasets import photos
from hdcaps_tf.datasets.source import blaming, list_folder
from hdcaps_tf.tree import LabelTree

_TABLES = ("train_labels_comb.csv", "test_labels_comb.csv")
_LEVELS = [f"label_level_{level}" for level in range(3)]
_COLUMNS = ["fname", *_LEVELS]


def _read(folder: Path) -> photos.Listing | None:
    import pandas as pd

    present = list_folder(folder)
    if _TABLES[0] not in present:
        return None
    tables = []
    for path in (present[name] for name in _TABLES if name in present):
        with blaming(path):
            table = pd.read_csv(
                path, sep=None, engine="python", dtype=str, keep_default_na=False, encoding="utf-8-sig"
            )
        table = table.rename(columns=lambda name: name.strip().lower())
        if absent := [name for name in _COLUMNS if name not in table]:
            raise ValueError(f"{path} has no column {absent[0]}. It needs {', '.join(_COLUMNS)}.")
        tables.append(table.loc[table["fname"] != "", _COLUMNS])
    tree = LabelTree.from_paths(sorted({tuple(row) for table in tables for row in table[_LEVELS].values}))
    leaves = {path: leaf for leaf, path in enumerate(tree.paths[-1])}
    images = photos.inside(folder, "marine_images", "marine_images")
    train, *test = (
        [(images / name, leaves[tuple(path)]) for name, *path in table.values] for table in tables
    )
    return photos.Listing(train, test[0] if test else [], tree)


SOURCE = photos.PhotoSource(
    title="Marine-tree",
    tree=LabelTree.from_parents([np.arange(10) % 2, np.arange(38) % 10]),
    image_shape=(photos.SIZE, photos.SIZE, 3),
    mirror=True,
    read=_read,
    files=f"{', '.join(_TABLES)} and the folder that marine_images.zip unpacks to",
    url="https://drive.google.com/drive/folders/1foz0Y7JAEx33coQm78oqxzcjiQtFqrrF",
    tfds_name=None,
    count=161_185,
)
