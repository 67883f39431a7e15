"""Labels and names come through as they were given."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nesyjax import InputError
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.readers.scenes.formats import voc_scene

COLUMNS = {
    "pandas": lambda y: pd.Series(y, dtype="UInt64"),
    "pandas array": lambda y: pd.array(y, dtype="UInt64"),
    "pandas Arrow": lambda y: pd.Series(pa.array(y, pa.uint64()), dtype="uint64[pyarrow]"),
    "pandas category": lambda y: pd.Series(pd.Categorical.from_codes([0, -1, 1], y[::2])),
    "pandas frame": lambda y: pd.Series(y, dtype="UInt64").to_frame(),
    "Polars": lambda y: pl.Series(y, dtype=pl.UInt64),
    "Polars frame": lambda y: pl.Series(y, dtype=pl.UInt64).to_frame(),
    "Arrow": lambda y: pa.chunked_array([y[:1], y[1:]], pa.uint64()),
    "Arrow dictionary": lambda y: pa.array(y, pa.uint64()).dictionary_encode(),
    "Arrow table": lambda y: pa.table({"y": pa.array(y, pa.uint64())}),
}
VOC = (
    "<annotation><object><name>{}</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax>"
    "<ymax>5</ymax></bndbox></object></annotation>"
)


def read_labels(y):
    return next(open_source(np.ones((3, 2)), y, pytest.fail).chunks()).labels


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("big", [2**60, 2**63])
def test_labels_keep_64_bits_beside_a_null(kind, big):
    assert read_labels(COLUMNS[kind]([big + 1, None, big + 2])) == [big + 1, "", big + 2]


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_nan_is_a_missing_label_in_any_column(column):
    assert read_labels(column([1.0, np.nan, 2.0])) == [1, "", 2]


@pytest.mark.parametrize(
    ("declared", "encoding", "name"),
    [
        ("GB2312", "gbk", "猫貓"),
        ("Shift_JIS", "cp932", "猫①"),
        ("UTF-16", "utf-16", "猫"),
        ("utf-8", "utf-8-sig", "猫"),
        ("ISO-8859-1", "latin-1", "é"),
    ],
)
def test_voc_is_decoded_as_it_declares(tmp_path, declared, encoding, name):
    contents = f"<?xml version='1.0' encoding='{declared}'?>{VOC.format(name)}"
    (path := tmp_path / "a.xml").write_text(contents, encoding)
    assert voc_scene(path).objects[0].attributes == {"category": name}


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("", "is not encoded as utf-8"),
        ('<?xml version="1.0" encoding="x"?>', "unknown encoding: x"),
    ],
)
def test_voc_in_another_encoding_is_refused_by_its_cause(tmp_path, start, cause):
    (path := tmp_path / "a.xml").write_text(start + VOC.format("狗"), "gbk")
    with pytest.raises(InputError, match=cause):
        voc_scene(path)


def test_splits_of_scenes_are_no_classes(tmp_path):
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "a.xml").write_text(VOC.format("cat"))
    source = open_source(tmp_path, None, pytest.fail)
    assert next(source.chunks()).labels is None
    assert "train, val are splits" in source.unlabelled


def test_coco_ids_may_be_floats():
    coco = {
        "categories": [{"id": 3, "name": "cat"}],
        "images": [{"id": 7.0, "file_name": "a.png"}],
        "annotations": [{"image_id": 7, "category_id": 3.0, "bbox": [0, 0, 2, 2]}],
    }
    ((x, *_),) = open_source(coco, None, pytest.fail).chunks()
    assert x.objects.vocabulary == {"category": ("cat",)}


def test_values_of_objects_merge_by_spaces_and_accents_but_not_by_case():
    names, told = ["thé vert ", "thé vert", "thé vert", "the\u0301\xa0vert", "a", "A"], []
    scene = {"objects": [{"kind": name} for name in names]}
    ((x, *_),) = open_source([scene], None, told.append).chunks()
    assert x.objects.vocabulary == {"kind": ("A", "a", "thé vert")}
    assert x.objects.attributes[0][0].argmax(axis=1).tolist() == [2, 2, 2, 2, 1, 0]
    assert len(told) == 2
