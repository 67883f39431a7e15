"""What `save` may replace, alone and beside other writers."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from nesyjax import InputError, Model, load, save, save_perception
from nesyjax.model import storage
from nesyjax.scenes.detectors.conv_detector import ConvDetector, DetectorConfig
from nesyjax.storage.atomic import lock_file
from nesyjax.storage.checkpoint import save_checkpoint
from tests.toys import blobs, shared_learner

X, Y = blobs(["ash", "elm"], width=4)
CHANGED = r"another writer changed .* load it again"


def learn(task, model=None):
    return (model or Model(shared_learner("slda"))).learn(X, Y, task=task)


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(learn("first"), "m")


def read_files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_only_a_file_of_the_same_kind_or_an_empty_one_is_replaced():
    config = DetectorConfig(image_shape=(8, 8, 3), attribute_sizes=(2,))
    detector, model = ConvDetector(config, {}), load("m")
    save_perception(detector, "eyes")
    Path("table.csv").write_text("a,label\n1,oak\n")
    np.save("array.npy", X)
    np.savez("arrays.npz", x=X, manifest=Y)
    save_checkpoint(Path("checkpoint"), {"settings": {}})
    Path("cut").write_bytes(Path("m").read_bytes()[:-50])
    before = read_files()
    for write, value, own in [(save, model, "m"), (save_perception, detector, "eyes")]:
        for path in before.keys() - {Path(own)}:
            with pytest.raises(InputError, match=f"{path} is .* delete it first"):
                write(value, path)
        assert read_files() == before
    os.mkfifo("pipe")
    for path, cause in [("pipe", "no plain file"), (".", "a folder"), ("m/m", "cannot write")]:
        with pytest.raises(InputError, match=cause):
            save(model, path)
    for write, value, own in [(save, model, "m"), (save_perception, detector, "eyes")]:
        write(value, own)
        Path(own).write_bytes(b"")
        write(value, own)


def test_one_writer_may_save_again_and_again():
    Path("link").symlink_to("m")
    paths = ["m", "m", "link", Path("m").resolve(), "new/copy", "new/../m", "x" * 255]
    loaded = model = load("link")
    for task in "ab":
        model = learn(task, model)
        for path in paths:
            save(model, path)
    save(learn("sibling", loaded), "m")
    save(learn("c", pickle.loads(pickle.dumps(model))), "link")
    assert Path("link").is_symlink()
    assert load("m").tasks == ("first", "a", "b", "c")
    save(learn("rerun"), "m")
    Path("m").unlink()
    save(model, "m")
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("path", ["m", "link", "folder/../m"])
def test_a_second_writer_is_refused(path):
    Path("link").symlink_to("m")
    save(maker := learn("made"), "m")
    first, second = load("m"), load("m")
    save(first, "m")  # the same contents are no change
    save(second, "elsewhere")
    save(second, "m")
    save(learn("a", first), "m")
    for late in (maker, second, learn("b", second), pickle.loads(pickle.dumps(second))):
        with pytest.raises(InputError, match=CHANGED):
            save(late, path)
    save(learn("b", load("m")), path)
    assert load("m").tasks == ("made", "a", "b")


def test_a_link_that_was_pointed_elsewhere_is_a_change():
    Path("latest").symlink_to("m")
    model = load("latest")
    save(learn("newer"), "newer")
    Path("latest").unlink()
    Path("latest").symlink_to("newer")
    with pytest.raises(InputError, match=CHANGED):
        save(model, "latest")


def test_a_save_waits_for_the_lock_and_checks_afterwards(monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(storage, "lock_file", lambda path: lock_file(path, waiting.set))
    holder, late = learn("a", load("m")), learn("b", load("m"))
    with ThreadPoolExecutor() as pool, lock_file(Path("m")):
        save(load("m"), "m")  # as the command does; it must leave the lock held
        attempt = pool.submit(save, late, "m")
        assert waiting.wait(30)
        save(holder, "m")
    with pytest.raises(InputError, match=CHANGED):
        attempt.result()
    assert load("m").tasks == ("first", "a")


def test_saving_reads_none_of_the_old_arrays(monkeypatch):
    def read(archive, name):
        names.append(name)
        return usual(archive, name)

    model, names, usual = load("m"), [], np.lib.npyio.NpzFile.__getitem__
    monkeypatch.setattr(np.lib.npyio.NpzFile, "__getitem__", read)
    save(model, "m")
    assert names == ["manifest"]
