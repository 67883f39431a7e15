import dataclasses
import functools
import json

import numpy as np
import pytest

import nesyjax
from nesyjax import InputError, compare
from nesyjax.evaluation.trial_checkpoint import settings_of
from nesyjax.storage.checkpoint import load_checkpoint
from nesyjax.storage.migrations import CHECKPOINT_FORMAT
from nesyjax.storage.settings import describe
from tests.toys import GUIDE, as_percepts, assert_same, blobs, shared_learner, toy_stream


class Stopped(Exception):
    pass


def stopping_at(stream, stop):
    def load(index):
        if index == stop:
            raise Stopped
        return stream.load(index)

    return dataclasses.replace(stream, load=load)


def counting(learner, calls):
    """Returns the learner, which now adds to `calls` for each task that it learns."""
    method = dataclasses.replace(learner.method, task_info=lambda state: calls.append(1) or {})
    return nesyjax.Learner(method)


def untimed(runs):
    return [dataclasses.replace(run, seconds={}, learn_seconds=()) for run in runs]


def saved_arrays(folder):
    return [
        load_checkpoint(path, manifest_of(path)["settings"]).arrays for path in folder.iterdir()
    ]


def manifest_of(path):
    with np.load(path, allow_pickle=False) as stored:
        return json.loads(stored["manifest"].tobytes())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cbln", "er", "nesybicl"])
def test_a_resumed_run_equals_an_unbroken_one_and_repeats_no_work(tmp_path, name):
    x, y = blobs(range(6))
    x += np.random.default_rng(1).normal(0, 2, x.shape)
    stream = nesyjax.stream_from_arrays(as_percepts(x), y)
    calls = []
    unbroken = compare(shared_learner(name), stream, checkpoints=tmp_path / "unbroken")
    learner = counting(shared_learner(name), calls)
    folder = tmp_path / "broken"
    for stop in (1, 2):
        with pytest.raises(Stopped):
            compare(learner, stopping_at(stream, stop), checkpoints=folder)
    resumed = compare(learner, stream, checkpoints=folder)
    assert untimed(resumed) == untimed(unbroken)
    assert_same(saved_arrays(folder), saved_arrays(tmp_path / "unbroken"))
    assert compare(learner, stream, checkpoints=folder) == resumed
    assert len(calls) == 3


def test_a_state_that_cannot_be_saved_is_learnt_again(tmp_path):
    method = dataclasses.replace(shared_learner("slda").method, compact=lambda state: object())
    learner = nesyjax.Learner(method)
    with pytest.raises(Stopped):
        compare(learner, stopping_at(toy_stream(), 2), checkpoints=tmp_path)
    resumed = compare(learner, toy_stream(), checkpoints=tmp_path)
    assert untimed(resumed) == untimed(compare(learner, toy_stream()))


def test_a_search_tries_no_setting_twice(tmp_path):
    calls = []
    grid = {"shrinkage": [0.1, 0.2]}

    def factory(**settings):
        return counting(nesyjax.slda(**settings), calls)

    first, second = (
        nesyjax.search(factory, grid, toy_stream(), checkpoints=tmp_path) for _ in "12"
    )
    assert first.candidates == second.candidates
    assert len(calls) == 2 * 3
    with pytest.raises(InputError, match="its data is"):
        nesyjax.search(factory, grid, toy_stream(per_class=41), checkpoints=tmp_path)


def with_function(learner, name, wrap):
    wrapped = wrap(getattr(learner.method, name))
    return nesyjax.Learner(dataclasses.replace(learner.method, **{name: wrapped}))


def passing_on(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))


@pytest.mark.parametrize("function", ["apply", "step"])
@pytest.mark.parametrize("name", ["slda", GUIDE])
def test_a_replaced_function_does_not_take_the_originals_results(tmp_path, name, function):
    def variant():
        return with_function(shared_learner(name), function, passing_on)

    compare(shared_learner(name), toy_stream(), checkpoints=tmp_path / "original")
    with pytest.raises(InputError, match=f"its code.{function} is"):
        compare(variant(), toy_stream(), checkpoints=tmp_path / "original")
    runs = compare(variant(), toy_stream(), checkpoints=tmp_path / "own")
    assert compare(variant(), toy_stream(), checkpoints=tmp_path / "own") == runs
    (path,) = (tmp_path / "own").iterdir()
    settings = manifest_of(path)["settings"]
    del settings["code"]  # earlier releases did not record it
    rewrite(path, settings=settings)
    assert compare(variant(), toy_stream(), checkpoints=tmp_path / "own") == runs


def test_a_replaced_function_is_noticed_by_a_search_and_inside_a_task_detector(tmp_path):
    def variant(**settings):
        return with_function(nesyjax.slda(**settings), "apply", passing_on)

    grid, stream = {"shrinkage": [0.1]}, toy_stream()
    nesyjax.search(nesyjax.slda, grid, stream, checkpoints=tmp_path)
    with pytest.raises(InputError, match=r"its code\.apply is"):
        nesyjax.search(variant, grid, stream, checkpoints=tmp_path)
    ours, changed = (nesyjax.detect_tasks(each()) for each in (nesyjax.slda, variant))
    assert describe(settings_of(ours)) != describe(settings_of(changed))


def test_functions_as_settings_are_told_apart():
    def scaled(factor):
        return lambda p: factor * p

    functions = [scaled(1), scaled(2), lambda p: p, lambda p: p + 1]
    functions += [functools.partial(round, ndigits=digits) for digits in (1, 2)]
    assert len({json.dumps(describe(function)) for function in functions}) == 6
    assert describe(scaled(1)) == describe(scaled(1))


def rewrite(path, **changes):
    text = json.dumps(manifest_of(path) | changes).encode()
    np.savez(path, manifest=np.frombuffer(text, np.uint8))


def test_other_settings_other_data_and_bad_files_are_refused_and_left_alone(tmp_path):
    learner = shared_learner("slda")
    stream = toy_stream()
    compare(learner, stream, checkpoints=tmp_path)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()

    def refused(message, learner=learner, stream=stream):
        before = path.read_bytes()
        with pytest.raises(InputError, match=message):
            compare(learner, stream, checkpoints=tmp_path)
        assert path.read_bytes() == before
        path.write_bytes(whole)

    refused("its learner.shrinkage is 0.0001, not 0.5", learner=nesyjax.slda(shrinkage=0.5))
    refused("other data: task 0", stream=toy_stream(per_class=41))
    later = dataclasses.replace(stream, load=lambda task: stream[min(task, 1)])
    refused("other data: task 2", stream=later)
    rewrite(path, format=CHECKPOINT_FORMAT + 1)
    refused("from a newer nesyjax")
    for damaged in (b"", whole[:-100], whole.replace(b"learn_seconds", b"learn_sec0nds")):
        path.write_bytes(damaged)
        refused("is damaged")
    np.savez(path, manifest=np.array([{"format": 1}], object))  # this would need pickle
    refused("is damaged")
