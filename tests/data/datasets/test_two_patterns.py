import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from nesyjax import InputError, two_patterns
from nesyjax.data.datasets.two_patterns import generate_two_patterns
from nesyjax.data.readers.ucr import find_ucr, read_ucr

TSV = "1\t0.5\t-1.25\t3\n2\t1e-1\t0\t2\n"


def test_generated_series_have_the_two_steps_that_their_label_names():
    x, y = generate_two_patterns(np.random.default_rng(0), 300)
    np.testing.assert_allclose(x.mean(axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(x.std(axis=1, ddof=1), 1, rtol=1e-5)
    for series, label in zip(x, y, strict=True):
        flat = series[1:][np.diff(series) == 0]
        first_rises = flat[0] < 0
        second_rises = flat[-1] > 0
        assert label == 1 + first_rises + 2 * second_rises


@pytest.mark.skipif(
    "NESYJAX_UCR" not in os.environ, reason="NESYJAX_UCR names no folder of real rows"
)
def test_generated_rows_teach_as_well_as_real_ones():
    x, y = read_ucr(find_ucr(Path(os.environ["NESYJAX_UCR"]), "TRAIN"))
    # The generator's constants were measured on the first 500 rows.
    scores = []
    for held in np.arange(500, 1000).reshape(5, -1):
        real = np.delete(x, held, axis=0), np.delete(y, held)
        made = generate_two_patterns(np.random.default_rng(held[0]), 900)
        scores.append(
            [KNeighborsClassifier(1).fit(*d).score(x[held], y[held]) for d in (real, made)]
        )
    on_real, on_generated = np.mean(scores, axis=0)
    print(f"trained on real rows {on_real:.1%}, on generated rows {on_generated:.1%}")
    assert on_real >= 0.85
    assert on_generated >= on_real - 0.05


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("A_TRAIN.tsv", TSV.encode()),
        ("A_TRAIN", TSV.replace("\t", ",").encode()),
        ("A_TRAIN.txt", b"   1.0000000e+00   5.0e-01  -1.25  3\n   2.0000000e+00  0.1  0  2\n"),
        ("A_TRAIN.ts", b"#note\n@classLabel true 1 2\n@data\n0.5,-1.25,3:1\n0.1,0,2:2\n"),
        ("A_TRAIN.tsv", (TSV + "\t\t\n").replace("\n", "\r\n\r\n").encode("utf-16")),
        ("A_TRAIN.csv", TSV.replace("\t", ";").replace(".", ",").encode("utf-8-sig")),
    ],
    ids=range(6),
)
def test_every_format_gives_the_same_rows(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    x, y = read_ucr(find_ucr(tmp_path, "TRAIN"))
    np.testing.assert_array_equal(x, np.float32([[0.5, -1.25, 3], [0.1, 0, 2]]))
    assert y.tolist() == [1, 2]
    assert y.dtype.kind == "i"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no series"),
        (TSV + "1\t2\n", "line 3 has 1 values; the first row has 3"),
        (TSV + "1\t2\tNaN\t4\n", "line 3: value 2 is 'NaN'"),
        (TSV + "1\t2\t\t4\n", "line 3: value 2 is ''"),
        ("label\ta\tb\tc\n" + TSV, "line 1: value 1 is 'a'"),
        ("\t0\t1\t2\n" + TSV, "line 1 has no label"),
        ("".join(f"{row}\t1\t0.5\n" for row in range(9)), "the label must come first"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, text, message):
    (tmp_path / "A_TRAIN.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        two_patterns(data_dir=tmp_path)


def test_without_a_test_file_five_seeds_test_each_row_once(tmp_path):
    rows = np.column_stack([np.arange(40) % 4 + 1, np.arange(40), np.ones(40)])
    np.savetxt(tmp_path / "A_TRAIN.tsv", rows, delimiter="\t")
    folds = [two_patterns(1, data_dir=tmp_path, seed=seed)[0] for seed in range(5)]
    assert sorted(row for fold in folds for row in fold.test.x[:, 0]) == list(range(40))
    for train, test in folds:
        assert not set(train.x[:, 0]) & set(test.x[:, 0])
        assert np.bincount(test.y).tolist() == [0, 2, 2, 2, 2]
    np.savetxt(tmp_path / "A_TEST.tsv", rows[:8], delimiter="\t")
    stream = two_patterns(data_dir=tmp_path)
    assert stream.classes == ((1, 2), (3, 4))
    assert [len(part.y) for part in stream[0]] == [20, 4]
