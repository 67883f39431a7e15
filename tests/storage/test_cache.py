import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import platformdirs
import pytest

from nesyjax.errors import InputError
from nesyjax.storage.cache import cache_dir, cached_arrays, entry_name

VALUES = np.arange(1000.0).reshape(10, 100)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Builder:
    calls = 0

    def __call__(self):
        self.calls += 1
        return {"values": VALUES, "note": np.array("text")}


def test_folder_follows_the_environment(folder, monkeypatch):
    assert cache_dir() == folder
    monkeypatch.delenv("NESYJAX_CACHE")
    assert cache_dir() == platformdirs.user_cache_path("nesyjax")


def test_builds_once(folder):
    build = Builder()
    for _ in range(2):
        arrays = cached_arrays("entry", build)
        assert set(arrays) == {"values", "note"}
        np.testing.assert_array_equal(arrays["values"], VALUES)
    assert build.calls == 1
    assert not list(folder.glob("*.tmp"))


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def put_directory(path):
    path.unlink()
    (path / "inner").mkdir(parents=True)


def put_other_entry(path):
    cached_arrays("other", lambda: {"values": -VALUES})
    path.with_name("other.npz").replace(path)


def edit_values(path):
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **{**arrays, "values": -VALUES})


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:3000]),
    "empty": lambda path: path.write_bytes(b""),
    "garbage": lambda path: path.write_bytes(b"not an archive"),
    "foreign": lambda path: np.savez(path, unrelated=np.zeros(3)),
    "pickled": lambda path: np.savez(path, values=np.array([{}], object)),
    "flipped byte": flip_byte,
    "directory": put_directory,
    "other entry": put_other_entry,
    "edited": edit_values,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entry_is_rebuilt_and_repaired(folder, damage):
    build = Builder()
    cached_arrays("entry", build)
    DAMAGE[damage](folder / "entry.npz")
    for _ in range(2):
        np.testing.assert_array_equal(cached_arrays("entry", build)["values"], VALUES)
    assert build.calls == 2


def test_unwritable_cache_warns_once_and_works(folder):
    folder.write_text("a file where the folder should be")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for name in ("first", "second"):
            np.testing.assert_array_equal(cached_arrays(name, Builder())["values"], VALUES)
    assert ["NESYJAX_CACHE" in str(warning.message) for warning in caught] == [True]


def test_concurrent_callers_share_one_build():
    build, barrier = Builder(), threading.Barrier(4)

    def ask(_):
        barrier.wait()
        return cached_arrays("entry", build)

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(ask, range(4)))) == 4
    assert build.calls == 1


def test_failed_build_propagates_and_stores_nothing(folder):
    def fail():
        raise OSError("from the builder")

    with pytest.raises(OSError, match="from the builder"):
        cached_arrays("entry", fail)
    assert not (folder / "entry.npz").exists()


def test_names_depend_on_settings_but_not_their_order():
    assert entry_name("x", a=1, b=2) == entry_name("x", b=2, a=1) != entry_name("x", a=2, b=1)


def test_refuses_paths_and_python_objects():
    with pytest.raises(InputError, match="file name"):
        cached_arrays("../entry", Builder())
    with pytest.raises(InputError, match="plain arrays"):
        cached_arrays("entry", lambda: {"values": {"a": 1}})
