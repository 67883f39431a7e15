"""Weights and balance, the scores of `evaluate`, and how light a default model is."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import nesyjax
from nesyjax import InputError, Model
from nesyjax.cli.main import main
from nesyjax.methods.analytic import kernels
from tests.model.default import FEW, MANY, empty, overlapping, scores

FRESH, TRUTH = overlapping(1000, 9)


@pytest.fixture(scope="module")
def model():
    return empty().learn(*overlapping(40, 1))


@pytest.mark.parametrize("count", [20, MANY])
def test_a_weight_counts_as_that_many_rows(model, count):
    (x, y), weights = overlapping(count), np.arange(count) % 4
    repeated = model.learn(x.repeat(weights, axis=0), y.repeat(weights))
    found = scores(model.learn(x, y, weights=weights), FRESH)
    np.testing.assert_allclose(found, scores(repeated, FRESH), atol=3e-3)


def test_a_column_of_weights_is_no_input():
    x, y = overlapping(FEW)
    rows, weights = pd.DataFrame(x).add_prefix("c").assign(label=y), 1 + y
    named = empty().learn(rows.assign(w=weights)[["w", *rows]], weights="w")
    given = empty().learn(rows, weights=weights)
    np.testing.assert_allclose(scores(named, rows), scores(given, rows), atol=1e-5)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, -1, 1], "no number from 0"),
        ([1, np.nan, 1], "no number from 0"),
        ([1, 1], "more examples"),
        ([1] * 4, "4 weights"),
        ([0] * 3, "are zero"),
    ],
)
def test_bad_weights_are_refused(model, weights, cause):
    with pytest.raises(InputError, match=cause):
        model.learn(*overlapping(3), weights=weights)


def test_other_methods_refuse_weights_and_balance():
    with pytest.raises(InputError, match="slda takes no weights"):
        Model("slda").learn(*overlapping(9), weights=np.ones(9))
    with pytest.raises(InputError, match="not of slda"):
        Model("slda", balance=True).learn(*overlapping(9))


def test_balance_gives_a_rare_class_its_share_of_the_answers():
    x, y = overlapping(3 * MANY)
    kept = (y < 2) | (np.arange(len(y)) < 150)
    plain, balanced = (
        Model(empty().method, balance=each, tell=print)
        .learn(x[kept], y[kept])
        .evaluate(FRESH, TRUTH)
        for each in (False, True)
    )
    assert balanced["recall"][2] > plain["recall"][2] + 0.05
    assert balanced["balanced_accuracy"] > plain["balanced_accuracy"]


def test_evaluate_agrees_with_scikit_learn(model):
    truth = np.where(np.arange(1000) < 30, 5, TRUTH)  # with a label that it does not know
    found, answers, labels = model.evaluate(FRESH, truth), model.predict(FRESH).labels, model.labels
    assert found["confusion"] == metrics.confusion_matrix(truth, answers, labels=labels).tolist()
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, answers)
    )
    for name, score in {
        "recall": metrics.recall_score,
        "precision": metrics.precision_score,
    }.items():
        expected = score(truth, answers, labels=labels, average=None)
        assert found[name] == pytest.approx(dict(zip(labels, expected, strict=True)))


def test_novelty_ranks_rows_and_is_positive_where_they_are_novel(model):
    x = FRESH * np.linspace(0.5, 6, 1000)[:, None]
    novelty = model.novelty(x)
    np.testing.assert_array_equal(novelty > 0, model.predict(x).novel)
    assert novelty[:200].mean() < novelty[400:600].mean() < novelty[-200:].mean()


def test_repr_says_what_was_learnt():
    assert "nothing learnt" in repr(Model())
    x, y = overlapping(FEW)
    text = repr(empty().learn(x, np.take(["ash", "elm", "oak"], y), task="may"))
    assert all(part in text for part in ("analytic", "'elm'", "'may'", "8 columns"))


def test_the_commands_take_weights_and_show_scores_by_class(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, y = overlapping(FEW)
    rows = pd.DataFrame(x).add_prefix("c").assign(label=np.take(["=1", "$a$", "oak"], y))
    nesyjax.save(empty().learn(rows[:20]), "m.npz")
    rows[20:].assign(w=2).to_csv("more.csv", index=False)
    rows.to_csv("all.csv", index=False)

    def run(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    run("learn m.npz more.csv --weights w --balance")
    stored = nesyjax.load("m.npz")
    assert stored.balance
    assert stored.learnt.state.memory.statistics.counts.sum() == 20 + 2 * 70
    found = json.loads(run("evaluate m.npz all.csv --json"))
    assert found["recall"] == stored.evaluate(rows)["recall"]
    assert f"{found['precision']['oak']:.1%}" in run("evaluate m.npz all.csv --plot c.png")
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    header, *lines = run("predict m.npz all.csv --novelty").splitlines()
    assert header.endswith(",novelty")
    printed = [float(line.rpartition(",")[2]) for line in lines]
    np.testing.assert_allclose(printed, stored.novelty(rows), atol=2e-4)


def test_small_calls_share_one_solve_and_do_not_pile_up_as_tasks(model, monkeypatch):
    x, y = overlapping(600)
    expected, solve, solves = scores(model.learn(x, y), FRESH), kernels.solve_posterior, []
    monkeypatch.setattr(kernels, "solve_posterior", lambda *a: solves.append(1) or solve(*a))
    for rows in np.split(np.arange(600), 30):
        model = model.learn(x[rows], y[rows])
    assert (solves, model.footprint.stored_examples) == ([], 600)
    assert (len(model.tasks), model.tasks[-1]) == (17, "later")
    np.testing.assert_allclose(scores(model, FRESH), expected, atol=3e-3)
    model.predict(FRESH)
    assert solves == [1]
    assert model.learn(*overlapping(2000, 3)).footprint.stored_examples == 0


@pytest.mark.slow
def test_the_file_of_a_small_table_is_small(tmp_path):
    x = np.random.default_rng(0).normal(size=(150, 64))
    nesyjax.save(Model().learn(x, np.arange(150) % 3), tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 5e6
