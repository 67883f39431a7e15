import dataclasses
import json

import numpy as np
import optax
import pytest

import nesyjax
from nesyjax import InputError, Model
from nesyjax.model.pipeline import join_chunks
from nesyjax.storage.migrations import MODEL_FORMAT
from tests.toys import as_percepts, blobs, shared_learner


def two_tasks(model, view=lambda x: x):
    x, y = blobs(["ash", 2, "=elm", 0.5])
    return model.learn(view(x[:80]), y[:80]).learn(view(x[40:]), y[40:], task="b"), view(x), y


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cbln", "er", "symbolic"])
def test_a_saved_model_answers_and_goes_on_as_before(tmp_path, name):
    view = as_percepts if "sy" in name else lambda x: 500 * x + 9
    model, x, y = two_tasks(Model(shared_learner(name)), view)
    nesyjax.save(model, tmp_path / "m")
    loaded = nesyjax.load(tmp_path / "m")
    assert (loaded.tasks, loaded.labels) == (("task-1", "b"), ("2", "ash", "0.5", "=elm"))
    assert loaded.method.config == model.method.config
    loaded = nesyjax.load(tmp_path / "m", method=model.method)  # so that nothing compiles again
    np.testing.assert_equal(loaded.predict(x), model.predict(x))
    assert loaded.predict(x, task="b").labels[40:].tolist() == y[40:].tolist()
    np.testing.assert_equal(loaded.learn(x, y).predict(x), model.learn(x, y).predict(x))


def test_labels_equal_as_numbers_are_one_class_in_its_first_spelling():
    x, _ = blobs(range(3))
    model = Model("slda").learn(x[:80], ["1.0"] * 20 + ["1"] * 20 + ["02"] * 40)
    model = model.learn(x[40:], [2] * 40 + [3.5] * 40)
    assert model.predict(x[::40]).labels.tolist() == ["1.0", "02", 3.5]
    found = model.evaluate(x[::40], [1, "2e0", "new"])
    assert found.items() >= {"accuracy": 2 / 3, "examples": 3, "unknown_labels": 1}.items()
    with pytest.raises(InputError, match="120 different labels in 120 examples"):
        model.learn(x, x[:, 0])


def test_later_tasks_cannot_move_the_scaling():
    x, y = blobs(range(4))
    first = Model("slda").learn(1000 * x[:80], y[:80])
    np.testing.assert_equal(first.learn(1e6 * x[80:], y[80:]).learnt.scaling, first.learnt.scaling)
    assert first.learnt.scaling(1000 * x[:80]).max() == pytest.approx(1)


@pytest.mark.parametrize("size", [5e2, 5e4, 5e9])
@pytest.mark.slow
def test_a_column_that_wakes_up_later_costs_neither_task(size):
    x, y = blobs(range(4))
    x = np.column_stack([x, (y > 1) * np.random.default_rng(0).normal(size, size / 5, len(y))])
    model = Model("density").learn(x[:80], y[:80]).learn(x[80:], y[80:])
    assert model.evaluate(x, y)["accuracy"] == 1


@pytest.mark.parametrize("name", ["label", "species"])
def test_labels_given_apart_are_not_also_an_input(name):
    y = np.arange(20) % 2
    told = []
    table = np.rec.fromarrays([np.arange(20) / 7, y], names=["size", name])
    model = Model("slda", tell=told.append).learn(table, y)
    assert (model.learnt.state.syllabus.spec.shape, len(told)) == ((1,), 1)
    assert model.evaluate(table, y) == model.evaluate(table)


def test_later_files_are_read_in_the_light_of_the_first(tmp_path):
    (path := tmp_path / "a.tsv").write_text("n\ty\n1.100,5\ta\n980\tb\n")
    model = Model("slda").learn(path, label=2)
    for row, cause in {"1.250\ta": "thousands or decimals", "1\tNA": "line 2 has no label"}.items():
        path.write_text(f"n\ty\n{row}\n")
        with pytest.raises(InputError, match=cause):
            model.learn(path)


def test_another_encoder_is_noticed(tmp_path):
    nesyjax.save(two_tasks(Model("slda", features=np.tanh))[0], tmp_path / "m")
    with pytest.warns(UserWarning, match="features that gave other values"):
        nesyjax.load(tmp_path / "m", features=np.cos)


@pytest.mark.slow
def test_code_of_your_own_is_never_in_the_file(tmp_path):
    def encoder(batch):
        return np.tanh(batch[:, :4])

    network = nesyjax.finetune(network=nesyjax.MLP((8,)), steps=5)
    for own in ({"features": encoder}, {"method": network}):
        model, x, _ = two_tasks(Model(**{"method": "slda"} | own))
        nesyjax.save(model, tmp_path / "m")
        with pytest.raises(InputError, match=f"pass {next(iter(own))}= to nesyjax.load"):
            nesyjax.load(tmp_path / "m")
        np.testing.assert_equal(nesyjax.load(tmp_path / "m", **own).predict(x), model.predict(x))
    with pytest.raises(InputError, match="saved with another method"):
        nesyjax.load(tmp_path / "m", method=nesyjax.finetune())


def test_a_manifest_cannot_name_code_or_break_the_loader(tmp_path):
    nesyjax.save(two_tasks(Model("slda"))[0], path := tmp_path / "m.npz")
    with np.load(path) as stored:
        arrays = dict(stored)
    manifest = json.loads(arrays["manifest"].tobytes())
    for change, cause in [
        ({"factory": "os:system"}, "has the method os:system"),
        ({"format": MODEL_FORMAT + 1}, "from a newer nesyjax"),
        ({"labels": [1]}, "is damaged"),
        ({"schema": 3}, "is damaged"),
        ({"arguments": {"shrinkage": "x"}}, "is damaged"),
        ({"holds": "perception"}, "is a perception, not a model"),
    ]:
        text = np.frombuffer(json.dumps(manifest | change).encode(), np.uint8)
        np.savez(path, **arrays | {"manifest": text})
        with pytest.raises(InputError, match=cause):
            nesyjax.load(path)


@pytest.mark.parametrize(
    "settings",
    [{"optimiser": optax.sgd(0.1)}, {"frozen": {"Dense_0": True}}],
    ids=["optax", "mask"],
)
def test_a_method_with_code_or_arrays_in_its_settings_is_given_again_to_load(tmp_path, settings):
    x, y = np.eye(4)[np.arange(40) % 4], np.arange(40) % 4
    learner = nesyjax.finetune(hidden=(8,), steps=2, **settings)
    model = nesyjax.Model(learner).learn(x, y)
    nesyjax.save(model, tmp_path / "model.npz")
    with pytest.raises(nesyjax.InputError, match="pass method="):
        nesyjax.load(tmp_path / "model.npz")
    again = nesyjax.load(tmp_path / "model.npz", method=learner)
    np.testing.assert_array_equal(again.predict(x).confidence, model.predict(x).confidence)


@pytest.mark.slow
def test_a_renamed_learner_is_treated_as_before(tmp_path):
    x, y = blobs(range(4))
    x = 500 * x + 9
    usual = nesyjax.analytic(width=64)
    models = [Model(each).learn(x, y) for each in (usual, dataclasses.replace(usual, name="mine"))]
    assert models[0].learnt.state.syllabus == models[1].learnt.state.syllabus
    np.testing.assert_equal(*(model.learnt.scaling for model in models))
    nesyjax.save(models[1]._with_settings(half_life=1e9), tmp_path / "m")
    loaded = nesyjax.load(tmp_path / "m")
    assert (loaded.method.name, loaded.method.config.half_life) == ("mine", 1e9)
    np.testing.assert_allclose(loaded.predict_proba(x), models[0].predict_proba(x), atol=1e-6)


@pytest.mark.parametrize("order_invariant", [False, True])
def test_what_a_learner_declares_decides_how_it_is_fed(monkeypatch, order_invariant):
    def blocks(chunks, bounded):
        asked.append(bounded)
        return join_chunks(chunks, bounded)

    asked, (x, y) = [], blobs(range(2))
    monkeypatch.setattr("nesyjax.model.model.join_chunks", blocks)
    declared = {"order_invariant": order_invariant, "self_scaling": ("vector",) * order_invariant}
    method = dataclasses.replace(shared_learner("ncm").method, name="analytic", **declared)
    scaling = Model(nesyjax.Learner(method)).learn(500 * x, y).learnt.scaling
    assert asked == [order_invariant]
    assert (scaling(500 * x).max() > 100) == order_invariant


def test_a_changed_method_is_never_taken_for_ours(tmp_path):
    ours = shared_learner("ncm")
    changed = dataclasses.replace(ours.method, apply=lambda *given: ours.method.apply(*given))
    x, y = blobs(range(2))
    nesyjax.save(Model(learner := nesyjax.Learner(changed)).learn(x, y), path := tmp_path / "m")
    with pytest.raises(InputError, match="pass method="):
        nesyjax.load(path)
    with pytest.raises(InputError, match="its ncm had code of your own"):
        nesyjax.load(path, method=ours)
    assert nesyjax.load(path, method=learner).evaluate(x, y)["accuracy"] == 1
    nesyjax.save(Model(dataclasses.replace(ours, name="slda")).learn(x, y), path)
    assert nesyjax.load(path).method.method.factory is nesyjax.ncm
