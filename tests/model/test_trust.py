"""The default method's flags, confidence and removals hold, whatever came before."""

import numpy as np
import pandas as pd
import pytest

import nesyjax
from nesyjax import InputError
from tests.model.default import FEW, MANY, empty, overlapping, scores
from tests.storage.stored import MODELS, questions

FRESH, TRUTH = overlapping(2000, 9)
SIZES = pytest.mark.parametrize("count", [FEW, MANY])


def solved(model):
    """Keeps the next call from being learnt together with this one, as a file would."""
    return model._with(model.learnt.with_state(model.learnt.state))


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 0, 2]])
@pytest.mark.parametrize("merged", [False, True])
def test_few_familiar_rows_are_novel_in_any_order_of_hard_and_easy_tasks(order, merged):
    rng = np.random.default_rng(0)
    centres, spreads = 2 * rng.normal(size=(6, 8)), np.repeat([1, 0.5, 0.3], 2)
    centres[1] = centres[0] + 0.5

    def task(number):
        y = 2 * number + rng.integers(2, size=800)
        return centres[y] + spreads[y, None] * rng.normal(size=(800, 8)), y

    model = empty().learn(*task(order[0]))
    for number in order[1:]:
        site = (model.blank() if merged else model).learn(*task(number))
        model = model.merge(site) if merged else solved(site)
    for number in order:
        x, y = task(number)
        answers = model.predict(x)
        assert answers.novel.mean() <= 0.07
        assert answers.confidence.mean() == pytest.approx(np.mean(answers.labels == y), abs=0.1)
    assert model.predict(4 * rng.normal(size=(200, 8))).novel.mean() > 0.8


@SIZES
@pytest.mark.parametrize("parts", [["all", "all"], ["doubled"], ["all", "half"]])
def test_rows_that_come_again_make_nothing_novel(count, parts):
    x, y = overlapping(count)
    rows = {
        "all": np.arange(count),
        "doubled": np.arange(2 * count) // 2,
        "half": slice(0, None, 2),
    }
    model = empty(tell=(lines := []).append)
    for part in parts:
        model = solved(model.learn(x[rows[part]], y[rows[part]]))
    assert ["learnt before" in line for line in lines] == [True] * (parts == ["all", "all"])
    answers = model.predict(FRESH)
    assert answers.novel.mean() <= 0.07
    assert answers.confidence.mean() == pytest.approx(np.mean(answers.labels == TRUTH), abs=0.1)


@SIZES
def test_a_forgotten_class_is_about_as_novel_as_one_never_learnt(count):
    x, y = overlapping(count)
    x[y == 2] += 2
    gone = FRESH[TRUTH == 2] + 2
    model = empty().learn(x, y)
    forgotten, never = model.forget(2), model.blank().learn(x[y < 2], y[y < 2])
    assert forgotten.predict(gone).novel.mean() > never.predict(gone).novel.mean() - 0.15 > 0.4
    assert forgotten.predict(FRESH[TRUTH < 2]).novel.mean() <= 0.07


@SIZES
def test_unlearning_takes_each_row_at_its_weight_and_only_if_it_was_learnt(count):
    x, y = overlapping(count)
    first = empty().learn(x[:60], y[:60])
    model = first.learn(x[60:], y[60:], weights=np.linspace(0.1, 5, count - 60))
    back = model.unlearn(x[60:], y[60:])
    np.testing.assert_allclose(scores(back, FRESH), scores(first, FRESH), atol=0.01)
    for wrong in [(x[:1], (y[:1] + 1) % 3), (FRESH[:1], y[:1]), (x[60:61], y[60:61])]:
        with pytest.raises(InputError, match="not all among those learnt"):
            back.unlearn(*wrong)


def test_rows_of_an_earlier_release_go_with_a_notice_unless_the_sums_forbid_it():
    model = nesyjax.load(MODELS / "2" / "analytic.npz")
    object.__setattr__(model, "tell", (lines := []).append)
    far = 500 * (30 * questions()[:3] - 20) + 9
    with pytest.raises(InputError, match="no examples could leave these sums"):
        model.unlearn(far, model.labels[:3])
    model.learn(far, model.labels[:3]).unlearn(far, model.labels[:3])
    assert not any("could not be verified" in line for line in lines)


@pytest.mark.parametrize("others", [30, MANY])
@pytest.mark.parametrize("removal", ["unlearn", "forget"])
def test_no_cell_of_a_removed_row_is_in_the_file(tmp_path, others, removal):
    cells = [41.37, 1234.5, 7.77]
    row = pd.DataFrame([[*cells, "ann@example.org", "sick"]], columns=[*"abc", "mail", "label"])
    rest = pd.DataFrame(np.random.default_rng(0).normal(size=(others, 3)), columns=list("abc"))
    model = empty().learn(row).learn(rest.assign(mail="none@example.org", label="well"))
    nesyjax.save(
        model.forget("sick") if removal == "forget" else model.unlearn(row), tmp_path / "m"
    )
    with np.load(tmp_path / "m") as arrays:
        for name, array in arrays.items():
            assert not any(word in array.tobytes() for word in (b"ann@", b"sick", b"41.37")), name
            assert array.dtype.kind != "f" or not np.isin(np.float32(cells), array).any(), name


def test_one_mistyped_label_takes_next_to_nothing():
    x, y = overlapping(MANY)
    y[0] = 7
    assert np.mean(empty().learn(x, y).predict(FRESH).labels == 7) <= 0.003


@pytest.mark.slow
def test_a_few_useful_columns_are_found_among_many():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1400, 500))
    y = x[:, :5].sum(axis=1) > 0
    assert nesyjax.Model().learn(x[:400], y[:400]).evaluate(x[400:], y[400:])["accuracy"] > 0.88


def test_thresholds_on_a_pair_of_columns_are_found_among_the_others():
    x = np.random.default_rng(0).random((2000, 8))
    y = (x[:, 2] > 0.4) ^ (x[:, 5] > 0.7)
    assert empty().learn(x[:MANY], y[:MANY]).evaluate(x[MANY:], y[MANY:])["accuracy"] > 0.85


def test_large_weights_and_repeats_are_no_more_evidence_than_their_rows():
    x, y = overlapping(FEW)
    blank = empty().learn(x, y).blank()
    plain, heavy = blank.learn(x, y), blank.learn(x, y, weights=np.full(FEW, 1e5))
    for model in (heavy, blank.learn(x.repeat(3, axis=0), y.repeat(3))):
        np.testing.assert_allclose(scores(model, FRESH), scores(plain, FRESH), atol=3e-3)
    np.testing.assert_allclose(heavy.novelty(FRESH), plain.novelty(FRESH), atol=0.05)
    with pytest.raises(InputError, match="not all among those learnt"):
        heavy.unlearn(FRESH[:1], y[:1])


def test_rows_that_repeat_by_chance_are_evidence():
    rng = np.random.default_rng(0)
    x = np.pad(rng.integers(2, size=(4000, 5)), [(0, 0), (0, 3)]).astype(float)
    truth = x[:, :3].sum(axis=1) % 2
    model = empty().learn(x, np.where(rng.random(4000) < 0.3, 1 - truth, truth))
    assert model.evaluate(x, truth)["accuracy"] == 1


def test_a_sketch_does_not_keep_a_row_that_a_small_class_loses():
    x, y = overlapping(MANY)
    model = empty().learn(x, y).learn(FRESH[:4], [7] * 4).unlearn(FRESH[:1], [7])
    sketches = model.learnt.state.memory.statistics.scatters.sketches
    assert [bool(each.any()) for each in sketches[:4]] == [True, True, True, False]
