"""Folders, tables and image files as people really save them."""

import csv
import os
import unicodedata

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import hdcaps_tf as hd
from hdcaps_tf.data import decoding

ROWS = [
    ("a/1.jpg", "Vêtements", "007"),
    ("a/2.JPG", "Vêtements", "NA"),
    ("a/3.png", "Vêtements", ""),
    ("b/4.png", "tools, used", "NA"),
    ("b/5.png", "fish", ""),
]
TABLE = [("file", "kind", "item"), *ROWS]


@pytest.fixture
def photos(tmp_path):
    for i, (name, *_) in enumerate(ROWS):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (20 + i, 9), (40 * i, 0, 0)).save(tmp_path / name)
    return tmp_path


def text(rows, separator=",", end="\n"):
    return end.join(separator.join(f'"{c}"' if separator in c else c for c in row) for row in rows) + end


def read(folder, content, name="labels.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return hd.data.read_images(hd.data.read_labels(folder / name, **options), 8)


def test_a_table_gives_a_ragged_tree_with_partial_labels(photos):
    split = read(photos, text(TABLE))
    leaves = (("Vêtements", "007"), ("Vêtements", "NA"), ("fish",), ("tools, used", "NA"))
    assert (split.tree.level_names, split.tree.paths[-1]) == (("kind", "item"), leaves)
    assert [file.name for file in split.files] == ["3.png", "1.jpg", "2.JPG", "5.png", "4.png"]
    assert split.ids.tolist() == [[0, -1], [0, 0], [0, 1], [1, 2], [2, 3]]
    np.testing.assert_allclose(split.images[:, 0, 0, 0], [80, 0, 40, 160, 120], atol=2)
    assert split.labels[0].tolist() == [1, 0, 0, 0, 0, 0, 0]


NAMES = st.sampled_from(["NA", "007", "1e5", "Vêtements", "a,b", "c;d", 'say "x"', "=1+1", "x/y", "鳥"])


@given(st.lists(st.lists(NAMES, min_size=1, max_size=3), min_size=2, max_size=8), st.sampled_from(",;\t|"))
def test_any_table_gives_back_its_labels(tmp_path_factory, paths, separator):
    table = tmp_path_factory.mktemp("table") / "labels.csv"
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = [["file", "a", "b", "c"], *([f"{i}.jpg", *path] for i, path in enumerate(paths))]
        csv.writer(file, delimiter=separator).writerows(rows)
    listing = hd.data.read_labels(table, ["a", "b", "c"])
    assert {int(file.stem): list(path) for file, path in zip(*listing[:2], strict=True)} == dict(
        enumerate(paths)
    )


UNTIDY = {
    "semicolons": text(TABLE, ";"),
    "tabs in UTF-16": text(TABLE, "\t", "\r\n").encode("utf-16"),
    "byte-order mark": text(TABLE).encode("utf-8-sig"),
    "Windows encoding": text(TABLE, ";", "\r\n").encode("cp1252"),
    "titles": "Photos, spring 2024\n\n" + text(TABLE),
    "separator hint": "sep=;\n" + text(TABLE, ";"),
    "empty rows": text([TABLE[0], ("", "", ""), *ROWS[:2], (), *ROWS[2:], ("", "", "")]),
    "repeated header and row": text([*TABLE[:3], TABLE[0], *ROWS[1:]]),
    "other order": text([(*row[1:], row[0]) for row in (TABLE[0], *ROWS[::-1])]),
    "index column": text([(str(i or ""), *row) for i, row in enumerate(TABLE)]),
    "spaces": text([[f" {cell} " for cell in row] for row in TABLE], ";"),
    "decomposed accents": unicodedata.normalize("NFD", text(TABLE)),
    "Windows paths": text(TABLE).replace("a/", ".\\A\\").replace("b/", "C:\\Users\\me\\b\\"),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_an_untidy_table_reads_as_the_clean_one(form, photos):
    clean, untidy = read(photos, text(TABLE)), read(photos, UNTIDY[form], "Untidy.CSV")
    assert (untidy.tree, untidy.fingerprint()) == (clean.tree, clean.fingerprint())


def test_an_excel_table_with_a_title_merged_cells_and_a_formatted_number(photos):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in [["Photos"], [], *TABLE]:
        sheet.append(row)
    sheet.merge_cells("B4:B6")
    sheet["C4"], sheet["C4"].number_format = 7, "000"
    book.save(photos / "labels.xlsx")
    found, clean = hd.data.read_images(photos / "labels.xlsx", 8), read(photos, text(TABLE))
    assert (found.tree, found.fingerprint()) == (clean.tree, clean.fingerprint())


def test_a_table_without_a_header_or_with_other_columns(photos):
    expected = read(photos, text(TABLE)).fingerprint()
    assert read(photos, text(ROWS)).fingerprint() == expected
    wide = text([(f"note {i}", *row[::-1]) for i, row in enumerate(TABLE)])
    assert read(photos, wide, levels=["Kind", "item"]).fingerprint() == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*TABLE, ("a/1.jpg", "fish", "")], "as both"),
        ([*TABLE, ("a/9.jpg", "", "NA")], "Row 7 .* skips a level"),
        ([*TABLE, ("", "fish", "")], "Row 7 .* names no file"),
        ([*TABLE, ("a/9.jpg", "Fish", "")], "'Fish' and 'fish'"),
        ([*TABLE, ("a/9.jpg", "tools", "used", "NA")], "Row 7 .* under no heading"),
        ([TABLE[0], ("a/scan", "fish", ""), *ROWS], "a/scan: no such file"),
        ([("file", "kind"), ("one", "fish")], "No column .* holds image files"),
        ([("a/1.jpg", "fish"), ("a/3.png", "fish")], "only one class"),
        ([("a/1.jpg", *"abcdefghijklm"), ("a/3.png", "b")], "at most 12 levels"),
        ([(f"{i}.jpg", "fish", str(i)) for i in range(30)], "label of its own.*--levels"),
        (
            [("file", "item", "kind"), ("a/1.jpg", "cod", "fish"), ("a/3.png", "eel", "fish")],
            "'kind' is coarser than 'item'.*--levels",
        ),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(rows, message, photos):
    with pytest.raises(ValueError, match=message):
        read(photos, text(rows))


def test_folders_read_as_the_same_table_would(photos):
    root = photos / "tree"
    for name, *path in ROWS:
        root.joinpath(*path).mkdir(parents=True, exist_ok=True)
        os.link(photos / name, root.joinpath(*path, name[2:]))
    for junk in (".DS_Store", "fish/Thumbs.db", "fish/._5.png", "__MACOSX/fish/5.png", "empty/notes.txt"):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_text("junk")
    (root / "fish" / "loop").symlink_to(root)
    os.link(photos / "b/5.png", root / "loose.png")
    with pytest.warns(UserWarning, match="1 image.* without a label"):
        found = hd.data.read_images(root, 8)
    assert found.fingerprint() == read(photos, text(TABLE)).fingerprint()


def test_every_unreadable_file_is_named(photos):
    (photos / "a/1.jpg").unlink()
    (photos / "a/3.png").write_text("not a picture")
    os.truncate(photos / "a/2.JPG", 300)
    with pytest.raises(ValueError, match=r"(?s)3 of 5.*3\.png: not a JPEG.*1\.jpg: no such.*2\.JPG: cannot"):
        read(photos, text(TABLE))
    with pytest.warns(UserWarning, match="3 of 5"):
        split = hd.data.read_images(photos / "labels.csv", 8, skip_unreadable=True)
    assert split.tree.paths[-1] == (("fish",), ("tools, used", "NA"))


def test_an_image_over_the_pixel_limit_is_named(photos, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50)
    (chunk,) = decoding.chunks([photos / "a/1.jpg"], (8, 8, 3))
    assert chunk.errors == ["over the limit of 100 pixels"]


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *[(suffix, "RGB") for suffix in ("jpg", "PNG", "webp", "Gif", "bmp", "tiff")],
        *[("png", mode) for mode in ("L", "P", "1", "I;16", "RGBA", "LA", "clear palette")],
        *[("tif", mode) for mode in ("CMYK", "I;16", "F", "turned")],
        *[("jpg", mode) for mode in ("CMYK", "turned")],
    ],
)
def test_a_file_decodes_as_a_viewer_shows_it(suffix, mode, tmp_path):
    shown = np.full((32, 48), 255, "uint8")
    shown[:16, :16] = 0 if mode == "1" else 102
    options, clear = {}, np.where(shown == 255, 0, 255).astype("uint8")
    if mode in ("I;16", "F"):
        image = Image.fromarray(shown.astype("uint16") * 257 if mode == "I;16" else shown / np.float32(255))
    elif mode in ("RGBA", "LA"):
        image = Image.fromarray(np.dstack([shown & clear, clear])).convert(mode)
    elif mode == "clear palette":
        image, options = Image.fromarray(shown & clear).convert("P"), {"transparency": 0}
    elif mode == "turned":
        image, options = Image.fromarray(np.rot90(shown)), {"exif": Image.Exif()}
        options["exif"][274] = 6
    else:
        image = Image.fromarray(shown).convert(mode)
    image.save(tmp_path / f"image.{suffix}", **options)
    for channels in (1, 3):
        found = decoding.decode(tmp_path / f"image.{suffix}", (32, 48, channels))
        assert np.abs(found - shown[..., None].astype(float)).mean() < 1


def test_held_out_images_leave_each_class_one_and_have_no_copy(tmp_path):
    shades = {"single": [1], "pair": [2, 3], "copies": [4, 4, 4], "many": range(10, 30)}
    for name, values in shades.items():
        (tmp_path / name).mkdir()
        for i, value in enumerate(values):
            Image.new("L", (4, 4), value).save(tmp_path / name / f"{i}.png")
    split = hd.data.read_images(tmp_path, 4)
    for size, expected in ((5, 5), (100, 20)):
        held, rest = split.spare(size)
        assert len(held) == expected and len(set(rest.labels)) == 4
        assert set(held.images.ravel()).isdisjoint(rest.images.ravel()) and len(rest) == 26 - expected


def test_an_image_without_an_ending_is_found(photos):
    (photos / "b" / "4.png").rename(photos / "b" / "scan")
    (photos / "b" / "README").write_text("Two photos.")
    assert [file.name for file in hd.data.files.list_images(photos / "b")] == ["5.png", "scan"]
