"""Images in Pillow's formats, in zip archives, and in folders of splits."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from nesyjax import InputError
from nesyjax.data.readers import folders, images
from nesyjax.data.readers.any_data import open_source
from nesyjax.storage import atomic

PICTURE = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)
HEIC = b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic" + bytes(64)


def image_bytes(pixels=PICTURE, form="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), form)
    return file.getvalue()


def write_folder(root, files):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents)
    return root


def write_zip(root, files):
    with zipfile.ZipFile(root / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return root / "a.zip"


def read(path, tell=pytest.fail):
    (chunk,) = open_source(path, None, tell).chunks()
    return chunk


@pytest.mark.parametrize("ending", ["avif", "jp2", "tga", "pcx", "pnm", "sgi"])
def test_what_pillow_opens_is_read(tmp_path, ending):
    Image.fromarray(PICTURE).save(path := tmp_path / f"a.{ending}", quality=100)
    np.testing.assert_allclose(read(path).x[0][..., 0], PICTURE, atol=2)


def test_no_other_program_is_run(tmp_path):
    with pytest.raises(InputError, match="decodes by itself"):
        read(write_folder(tmp_path, {"a.png": image_bytes(form="EPS")}))


def test_further_frames_and_pixels_that_are_nan_are_counted(tmp_path):
    first, second = map(Image.fromarray, (PICTURE, PICTURE.T))
    for name in ("1.gif", "2.tif"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
    Image.fromarray(np.where(PICTURE < 12, np.nan, PICTURE).astype("f")).save(tmp_path / "3.tif")
    (chunk,) = (source := open_source(tmp_path, None, pytest.fail)).chunks()
    expected = [PICTURE, PICTURE, PICTURE * (PICTURE >= 12)]
    np.testing.assert_array_equal(np.stack(chunk.x)[..., 0], expected)
    assert source.audit.counts == {"frames": {"": 2}, "blackened": {"": 3}}


def test_wide_values_are_kept_and_share_one_scale(tmp_path):
    whole = PICTURE.astype(np.int32)
    given = [whole, whole * 2**22 + 1, whole - 99, (whole / 8 - 9).astype(np.float32)]
    files = {f"{i}.tif": image_bytes(each, "TIFF") for i, each in enumerate(given)}
    found = read(write_folder(tmp_path, files)).x
    expected = [each / 65535 for each in given[:3]] + given[3:]
    np.testing.assert_array_equal(np.stack(found)[..., 0], expected)
    np.testing.assert_array_equal(images.read_image(tmp_path / "0.tif")[..., 0], PICTURE > 128)
    for name in ("1.tif", "2.tif", "3.tif"):
        with pytest.raises(InputError, match="scale them"):
            images.read_image(tmp_path / name)
    Image.fromarray(PICTURE.astype(np.uint16)).save(path := tmp_path / "a.pgm")
    assert read(path).x[0].dtype == np.uint16


@pytest.mark.parametrize("write", [write_folder, write_zip])
@pytest.mark.parametrize("name", ["a/2.HEIC", "a/2.jpg"])
def test_heic_is_refused_by_its_cause(tmp_path, write, name):
    with pytest.raises(InputError, match=f"{name} is HEIC"):
        read(write(tmp_path, {"a/1.png": image_bytes(), name: HEIC}))


@pytest.mark.parametrize("wrapper", ["", "pets/", "./", "pets\\"])
def test_a_zip_is_read_as_its_folder_is(tmp_path, wrapper):
    names = ["é/1.png", "cat/10.png", "cat/2.png"]
    files = {wrapper + name: image_bytes(PICTURE + i) for i, name in enumerate(names)}
    strays = dict.fromkeys([wrapper + "cat/", wrapper + ".DS_Store", "__MACOSX/cat/2.png"], b"")
    told = []
    x, labels, places, *_ = read(write_zip(tmp_path, files | strays), told.append)
    assert ["took the folders in 'pets'" in line for line in told] == [True] * ("pets" in wrapper)
    assert (labels, [each[0, 0, 0] for each in x]) == (["cat", "cat", "é"], [2, 1, 0])
    assert places[0].startswith(str(tmp_path / "a.zip"))


def test_a_zip_of_one_class_or_of_one_table(tmp_path):
    assert read(write_zip(tmp_path, {"cat/1.png": image_bytes()})).labels == ["cat"]
    path = write_zip(tmp_path, {"a/": b"", "a/.DS_Store": b"", "a/b.csv": b"x,label\n1,a\n2,b\n"})
    assert open_source(path, None, pytest.fail).header == ("x", "label")


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [
        (images, "MAX_PIXELS", "limit of 1 pixels"),
        (images, "MAX_MEMBER_BYTES", "limit of 1 bytes"),
        (folders, "MAX_MEMBERS", "2 members; the limit is 1"),
        (atomic, "_SMALL", "unpacks to"),
    ],
)
def test_the_limits_hold_for_a_zip(tmp_path, monkeypatch, module, limit, cause):
    blank = image_bytes(np.zeros((999, 999), np.uint8), "BMP")
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match=cause):
        read(write_zip(tmp_path, {"a/1.bmp": blank, "b/1.bmp": blank}))


@pytest.mark.parametrize(
    ("names", "split"),
    [
        ("test train/a train/b", "train"),
        ("Testing/a Training/a extra", "Training"),
        ("seg_test/a seg_train/a seg_pred", "seg_train"),
        ("train2017 val2017", "train2017"),
        ("train/a train/b", "train"),
        ("train", None),
        ("car train test_tube", None),
        ("freight_train toy_train", None),
        ("invalid valid", None),
    ],
)
def test_splits_are_no_classes(tmp_path, names, split):
    write_folder(tmp_path, {f"{name}/1.png": image_bytes() for name in names.split()})
    chunk = read(tmp_path)
    assert len(chunk.x) == len(names.split())
    assert (chunk.labels is None) == bool(split)
    if split:
        assert f"give {tmp_path / split} " in open_source(tmp_path, None, print).unlabelled
        with pytest.raises(InputError, match="not classes"):
            images.list_labelled_images(tmp_path, print)
