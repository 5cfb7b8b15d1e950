"""Stanford Cars (Krause et al. 2013), under the tree of Boone-Sifuentes et al. (2022)."""

from pathlib import Path
from typing import Any

from hdcaps_tf.datasets import matlab, photos
from hdcaps_tf.datasets.source import blaming, list_folder

_ANNOTATIONS = {"cars_train": "cars_train_annos.mat", "cars_test": "cars_test_annos_withlabels.mat"}


def _read(folder: Path) -> photos.Listing | None:
    """Read either official packaging: one folder of photos, or one per split."""
    folder = photos.inside(folder, "stanford_cars")
    present = list_folder(folder) | list_folder(photos.inside(folder, "car_devkit", "devkit"))
    if "cars_annos.mat" in present and "car_ims" in present:
        rows = _rows(
            present["cars_annos.mat"], photos.inside(folder, "car_ims", "car_ims"), "relative_im_path"
        )
        train, test = ([photo for photo, row in rows if row["test"] == flag] for flag in (0, 1))
    elif _ANNOTATIONS["cars_train"] in present:
        train, test = (
            [photo for photo, _ in _rows(present[name], _images(folder, split), "fname")]
            if name in present
            else []
            for split, name in _ANNOTATIONS.items()
        )
    else:
        return None
    return photos.Listing(train, test)


def _images(folder: Path, split: str) -> Path:
    """Both splits number their photos alike, so one must never be looked for in the other's folder."""
    return photos.inside(list_folder(folder).get(split, folder / split), split)


def _rows(path: Path, images: Path, column: str) -> list[tuple[tuple[Path, int], dict[str, Any]]]:
    with blaming(path):
        rows = matlab.read(path)["annotations"]
        return [((images / Path(row[column]).name, int(row["class"]) - 1), row) for row in rows]


SOURCE = photos.PhotoSource(
    title="Stanford Cars",
    tree=photos.packaged_tree("cars"),
    image_shape=(photos.SIZE, photos.SIZE, 3),
    mirror=True,
    read=_read,
    files="cars_train, cars_test, devkit and cars_test_annos_withlabels.mat, or car_ims and cars_annos.mat",
    # Stanford's own links are dead. This thread lists mirrors.
    url="https://github.com/pytorch/vision/issues/7545",
    tfds_name="cars196:2.1.0",
    downloads=False,
    count=16_185,
)
