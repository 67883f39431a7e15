"""Blank models learn apart, and merge into the model of all their examples."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nesyjax
from nesyjax import InputError, Model
from nesyjax.cli.main import main
from tests.model.default import FEW, MANY, empty, overlapping, scores

ASKED = overlapping(200, 9)[0]


@pytest.fixture(scope="module")
def blank():
    return empty().learn(*overlapping(50, 1)).blank()


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32 - 1), st.sampled_from([FEW, 2 * FEW, MANY]), st.booleans())
def test_merged_sites_score_as_one_model_of_all_their_rows(blank, seed, count, by_class):
    rng, (x, y) = np.random.default_rng(seed), overlapping(count, seed)
    x[-9:], y[-9:], weights = x[:9], y[:9], rng.uniform(0.5, 2, count)
    sites = y if by_class else rng.choice(3, count, p=[0.1, 0.3, 0.6])
    first, second, third = (
        blank.learn(x[sites == each], y[sites == each], weights=weights[sites == each])
        for each in rng.permutation(3)
    )
    expected = scores(blank.learn(x, y, weights=weights), ASKED)
    for merged in (first.merge(second).merge(third), first.merge(second.merge(third))):
        np.testing.assert_allclose(scores(merged, ASKED), expected, atol=3e-3)


def test_a_merged_model_is_calibrated_and_can_unlearn(blank):
    (x, y), (fresh, truth) = overlapping(MANY, classes=4), overlapping(2000, 5, classes=4)
    first, second = blank.learn(x[y < 2], y[y < 2]), blank.learn(x[y > 1], y[y > 1])
    answers = first.merge(second).predict(fresh)
    assert answers.confidence.mean() == pytest.approx(np.mean(answers.labels == truth), abs=0.08)
    assert answers.novel.mean() < 0.07
    rest = first.merge(second).unlearn(x[y > 1], y[y > 1])
    np.testing.assert_allclose(scores(rest, ASKED), scores(first, ASKED), atol=5e-3)


def table(seed, towns, **columns):
    rng = np.random.default_rng(seed)
    town = rng.choice(towns, 40)
    known = {"size": rng.normal(size=40), "town": town, "flag": 0, "dose": np.nan}
    return pd.DataFrame(known | columns | {"label": np.char.upper(town)})


@pytest.mark.slow
def test_sites_merge_with_columns_categories_and_tasks_that_the_blank_never_saw(tmp_path):
    nesyjax.save(empty().learn(table(0, ["ulm", "rom"])).blank(), tmp_path / "blank")
    blank = nesyjax.load(tmp_path / "blank")
    object.__setattr__(blank, "tell", lambda line: None)
    north = table(1, ["oslo", "ulm"], flag=np.arange(40) % 3, dose=np.linspace(1, 2, 40))
    south = table(2, ["bari", "rom"], flag=np.arange(40) % 2, dose=["low", "high"] * 20)
    merged = blank.learn(north, task="may").merge(blank.learn(south, task="may"))
    both = pd.concat([north.astype({"dose": str}), south])
    assert merged.tasks == ("may",)
    assert merged.evaluate(both)["accuracy"] == 1
    in_turn = blank.learn(north).learn(south)
    np.testing.assert_allclose(scores(merged, south), scores(in_turn, south), atol=3e-3)


def test_a_blank_merges_with_the_model_that_it_came_from():
    x, y = overlapping(FEW)
    x[:40, 3] = 7  # a constant column, whose unit the blank settles
    model = empty().learn(x[:40], y[:40])
    blank = model.blank()
    assert (blank.labels, blank.tasks) == ((), ())
    found, expected = model.merge(blank.learn(x[40:], y[40:])), blank.learn(x, y)
    np.testing.assert_allclose(scores(found, x), scores(expected, x), atol=3e-3)
    with pytest.raises(InputError, match="blank"):
        blank.predict(x)


def test_examples_that_both_have_learnt_bring_a_notice():
    model = empty(tell=(lines := []).append).learn(*overlapping(FEW))
    model.learn(*overlapping(20, 1)).merge(model)
    assert len(lines) == 1
    assert "count twice" in lines[0]


def test_what_cannot_merge_is_refused_by_cause(blank):
    x, y = overlapping(FEW)
    ours = blank.learn(x, y)
    for other, cause in [
        (empty().learn(x, y), "start both from one blank"),
        (Model(blank.method, seed=1).learn(*overlapping(50, 1)), "other features"),
        (empty().learn(pd.DataFrame(x).add_prefix("c"), y), "other columns"),
        (empty(half_life=100).learn(x, y), "half_life"),
        (Model("ncm").learn(x, y), "ncm cannot merge"),
        ("other.npz", "takes a Model"),
    ]:
        with pytest.raises(InputError, match=cause):
            ours.merge(other)


def test_a_pickle_holds_no_row_that_waits(blank):
    model = blank.learn(*overlapping(30)).learn(*overlapping(30, 1))
    copy = pickle.loads(pickle.dumps(model.learnt))
    assert (model.footprint.stored_examples, copy.footprint.stored_examples) == (30, 0)
    np.testing.assert_array_equal(scores(model._with(copy), ASKED), scores(model, ASKED))


def test_the_commands_blank_and_merge(blank, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, y = overlapping(FEW)
    rows = pd.DataFrame(x).add_prefix("c").assign(label=y)
    nesyjax.save(empty().learn(rows[:20]), "first.npz")
    for site, own in {"north": rows[y == 0], "south": rows[y > 0]}.items():
        own.to_csv(f"{site}.csv", index=False)
        assert main(["blank", f"{site}.npz", "first.npz"]) == 0
        assert main(["learn", f"{site}.npz", f"{site}.csv"]) == 0
    assert main(["merge", "all.npz", "north.npz", "south.npz"]) == 0
    assert nesyjax.load("all.npz").tasks == ("north", "south")
    assert nesyjax.load("all.npz").evaluate(rows)["accuracy"] > 0.85
    for line, cause in {
        "merge first.npz north.npz south.npz": "exists",
        "blank north.npz first.npz": "exists",
        "merge new.npz north.npz north.npz": "named twice",
    }.items():
        capsys.readouterr()
        assert main(line.split()) == 2
        assert cause in capsys.readouterr().err
