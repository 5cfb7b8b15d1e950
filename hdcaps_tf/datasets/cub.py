"""CUB-200-2011 (Wah et al. 2011), under the tree of Boone-Sifuentes et al. (2022)."""

from importlib.util import find_spec
from pathlib import Path

from hdcaps_tf.datasets import photos
from hdcaps_tf.datasets.source import blaming

_LISTS = ("images.txt", "image_class_labels.txt", "train_test_split.txt")


def _read(folder: Path) -> photos.Listing | None:
    folder = photos.inside(folder, "CUB_200_2011", "CUB_200_2011")
    if not (folder / _LISTS[0]).exists():
        return None
    with blaming(folder):
        files, classes, training = (
            dict(line.split() for line in (folder / name).read_text("utf-8").splitlines() if line.strip())
            for name in _LISTS
        )
        train, test = (
            [
                (folder / "images" / file, int(classes[i]) - 1)
                for i, file in files.items()
                if training[i] == flag
            ]
            for flag in "10"
        )
    return photos.Listing(train, test)


SOURCE = photos.PhotoSource(
    title="CUB-200-2011",
    tree=photos.packaged_tree("cub"),
    image_shape=(photos.SIZE, photos.SIZE, 3),
    mirror=True,
    read=_read,
    files="the folder that CUB_200_2011.tgz unpacks to",
    url="https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
    tfds_name="caltech_birds2011:0.2.0",
    # Its builder needs OpenCV, for segmentations that have no use here.
    downloads=find_spec("cv2") is not None,
    count=11_788,
)
