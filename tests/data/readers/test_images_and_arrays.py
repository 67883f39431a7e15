import zipfile

import numpy as np
import pytest
from PIL import Image

from nesyjax import InputError
from nesyjax.data.encoding.encode import encode
from nesyjax.data.readers import images
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.schema.inference import Target, infer_schema
from nesyjax.data.schema.layout import match_schema
from nesyjax.data.schema.records import Schema
from nesyjax.storage import atomic
from tests.toys import idx_bytes

PICTURE = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


def read(data, label=None):
    source = open_source(data, None, print, label=label)
    schema, _ = infer_schema(source, Target())
    chunks = list(encode(schema, match_schema(schema, source, True)))
    return np.concatenate([c.x for c in chunks]), [y for c in chunks for y in c.labels]


def test_every_kind_of_image_file_gives_the_same_pixels(tmp_path):
    (folder := tmp_path / "=cat").mkdir()
    grey = Image.fromarray(PICTURE)
    upright = Image.Exif()
    upright[0x0112] = 6
    grey.save(folder / "1.png")
    grey.convert("RGB").save(folder / "2.BMP")
    grey.convert("P").save(folder / "3.gif")
    grey.rotate(90, expand=True).save(folder / "4.png", exif=upright)
    Image.fromarray(PICTURE.astype(np.uint16) * 257).save(folder / "5.png")
    Image.fromarray(np.dstack([0 * PICTURE] * 3 + [255 - PICTURE])).save(folder / "10.png")
    for stray in (".DS_Store", "._1.png", "Thumbs.db", "notes.txt"):
        (folder / stray).write_text("no image")
    x, y = read(tmp_path)
    np.testing.assert_allclose(x[..., 0], np.broadcast_to(PICTURE / 255, (6, 4, 6)), atol=1e-6)
    assert y == ["=cat"] * 6

    Image.new("RGB", (50, 7), (255, 0, 0)).save(folder / "11.png")
    x, _ = read(tmp_path)
    np.testing.assert_allclose(x[-1], np.broadcast_to([1, 0, 0], (4, 6, 3)), atol=1e-6)


def test_bad_images_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="holds no images"):
        read(tmp_path)
    Image.fromarray(PICTURE).save(path := tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png is in no class's folder"):
        read(tmp_path)
    monkeypatch.setattr(images, "MAX_PIXELS", 23)
    with pytest.raises(InputError, match=r"a\.png is over the limit of 23 pixels"):
        read(path)
    monkeypatch.undo()
    for length in (0, 20, 50):
        (broken := tmp_path / "b.png").write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match=r"b\.png (is broken|cannot be read)"):
            read(broken)


def test_array_files_agree(tmp_path):
    x, y = np.stack([PICTURE, PICTURE[::-1]]), np.array([7, 3])
    np.savez(tmp_path / "a.npz", X=x, labels=y)
    np.savez_compressed(tmp_path / "b.npz", pictures=x / 1.0, digit=y)
    np.save(tmp_path / "c.npy", x[..., None] / 255)
    np.save(tmp_path / "y.npy", y)
    (tmp_path / "t-images-idx3-ubyte").write_bytes(idx_bytes(x))
    (tmp_path / "t-labels-idx1-ubyte").write_bytes(idx_bytes(y))
    labels = {"a.npz": None, "b.npz": "digit", "c.npy": str(tmp_path / "y.npy")}
    for name in (*labels, "t-images-idx3-ubyte"):
        found, truth = read(tmp_path / name, labels.get(name))
        np.testing.assert_allclose(found[..., 0], x / 255, atol=1e-6)
        assert truth == [7, 3]


def test_bad_archives_are_refused_unopened(tmp_path, monkeypatch):
    path = tmp_path / "a.npz"
    for arrays, cause in [
        ({"x_train": [1], "x_test": [1]}, "holds x_train, x_test; it needs one array"),
        ({"x": np.array([[{}]]), "y": [1]}, "cannot be read"),
        ({"x": np.ones((3, 2)), "y": [1]}, "3 examples but 1 labels"),
        ({"x": np.ones((3, 2))}, "has no labels"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=cause):
            read(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(5000))
    monkeypatch.setattr(atomic, "MAX_UNPACKED", 4999)
    with pytest.raises(InputError, match="unpacks to 5,000 bytes"):
        read(path)


def test_a_mistyped_label_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((2, 3)), y=[0, 1])
    np.save(tmp_path / "images.npy", np.ones((2, 3)))
    np.save(tmp_path / "labels.npy", [0, 1])
    for name in ("a.npz", "images.npy"):
        with pytest.raises(InputError, match="fnie"):
            read(tmp_path / name, "fnie")


def test_series_with_their_channels_first_are_not_taken_for_images():
    with pytest.raises(InputError, match=r"series must be \[n, length, channels\]"):
        open_source(np.ones((5, 3, 200)), None, print)


def test_dim_images_of_16_bits_keep_their_levels(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(PICTURE.astype(np.uint16)).save(tmp_path / "a/1.tif")
    np.testing.assert_allclose(read(tmp_path)[0][0, ..., 0] * 65535, PICTURE, atol=1e-3)


def test_images_in_memory_are_read_as_files_are():
    def pixels(images):
        source = open_source(images, None, print, kind="image")
        return next(encode(Schema(kind="image", shape=(4, 6, 1)), source)).x

    clear = np.dstack([0 * PICTURE] * 3 + [255 - PICTURE])
    for image in (Image.fromarray(PICTURE).convert("RGB").quantize(), clear, clear / 255):
        np.testing.assert_allclose(pixels([image])[0, ..., 0], PICTURE / 255, atol=1e-5)
    for wrong, cause in [(clear, "put it in a list"), ([PICTURE * 1.0], "from 0 to 1")]:
        with pytest.raises(InputError, match=cause):
            pixels(wrong)
