import gzip
import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

from nesyjax import InputError, load_mnist, permuted_mnist, split_mnist
from nesyjax.data.readers.idx import read_idx
from tests.toys import assert_same, idx_bytes, write_digits

FOLDER = Path(__file__).parents[3] / "third_party/mnist"
GOOD = idx_bytes(np.arange(24).reshape(2, 3, 4))


def test_the_bundled_files_are_the_published_ones():
    sums = re.findall(r"`(\S+ubyte)` \| `(\w+)`", (FOLDER / "README.md").read_text())
    assert len(sums) == 4
    for name, expected in sums:
        contents = gzip.decompress((FOLDER / f"{name}.gz").read_bytes())
        assert hashlib.md5(contents).hexdigest() == expected


def test_mnist_is_read_whole():
    train, test = load_mnist()
    assert (train.x.shape, test.x.shape) == ((60_000, 28, 28, 1), (10_000, 28, 28, 1))
    assert train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert train.x.mean() == pytest.approx(0.1307, abs=1e-4)


@pytest.mark.parametrize("sizes", [[10], [5, 5], [4, 3, 3], [3, 3, 2, 2], [2] * 5, [1] * 10])
def test_splits_cover_the_digits_in_order(tmp_path, sizes):
    stream = split_mnist(len(sizes), data_dir=write_digits(tmp_path, classes=10))
    assert list(map(len, stream.classes)) == sizes
    assert sum(stream.classes, ()) == tuple(range(10))


def test_names_and_compression_do_not_matter(tmp_path):
    plain = load_mnist(write_digits(tmp_path))
    for path in list(tmp_path.iterdir()):
        renamed = path.name.replace("-idx", ".idx") + (".gz" if "t10k" in path.name else "")
        (tmp_path / renamed).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert_same(load_mnist(tmp_path), plain)


def test_wider_types_are_big_endian(tmp_path):
    (tmp_path / "f").write_bytes(b"\0\0\x0b\x01\0\0\0\x02\x01\x00\xff\xfe")
    assert read_idx(tmp_path / "f").tolist() == [256, -2]


@pytest.mark.parametrize("contents", [GOOD, gzip.compress(GOOD)], ids=["plain", "gzip"])
def test_a_file_cut_anywhere_is_reported_as_truncated(tmp_path, contents):
    for length in range(len(contents)):
        (tmp_path / "f").write_bytes(contents[:length])
        with pytest.raises(InputError, match="f is truncated"):
            read_idx(tmp_path / "f")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"<html>Not found</html>", "is not an IDX file"),
        (GOOD + b"\0", "goes on past"),
        (b"\0\0\x08\x02" + b"\xff" * 8, "over the limit"),
        (gzip.compress(GOOD)[:-8] + b"\1" * 8, "damaged gzip"),
        (idx_bytes([1, 2]), "must hold images"),
        (GOOD, "must hold 2 labels"),
        (idx_bytes(np.zeros((120, 3, 3))), "but test images of"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused(tmp_path, contents, message):
    (write_digits(tmp_path) / "t10k-images-idx3-ubyte").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        load_mnist(tmp_path)


def test_the_seed_shuffles_classes_only_when_asked(tmp_path):
    folder = write_digits(tmp_path, classes=10)
    orders = [split_mnist(data_dir=folder, seed=s, shuffle_classes=True).classes for s in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert sorted(sum(orders[2], ())) == list(range(10))


def test_each_permuted_task_but_the_first_reorders_all_its_images_alike(tmp_path):
    folder = write_digits(tmp_path)
    plain = load_mnist(folder)
    stream = permuted_mnist(3, data_dir=folder)
    assert_same(stream[0], plain)
    assert_same(stream[1], permuted_mnist(2, data_dir=folder)[1])

    def pixel_histories(task):
        return [tuple(column) for column in np.concatenate([e.x for e in task]).reshape(240, -1).T]

    first, second, third = map(pixel_histories, stream)
    assert first != second != third
    assert sorted(first) == sorted(second) == sorted(third)


def test_permuted_labels_are_new_in_the_class_scenario_alone(tmp_path):
    stream = permuted_mnist(2, data_dir=write_digits(tmp_path), padding=2, train_examples=50)
    assert stream[1].train.x.shape == (50, 14, 10, 1)
    for scenario in ("task", "domain", "batch", "class"):
        first = 4 if scenario == "class" else 0
        assert set(stream.for_scenario(scenario)[1].test.y) == set(range(first, first + 4))
