"""The role that each kind of column gets, and what becomes of its values."""

import dataclasses
import datetime
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nesyjax
from nesyjax import InputError, Model
from tests.data.inputs import Reader

ROWS = 60
COUNT = np.arange(ROWS)
SORTED = np.where(COUNT < ROWS / 2, "a", "b")
MIXED = np.random.default_rng(0).permutation(SORTED)
SIZE = np.random.default_rng(1).normal(size=ROWS)


def table(labels=SORTED, **columns):
    return pd.DataFrame(columns | {"size": SIZE[: len(labels)], "label": labels})


def with_cell(values, cell):
    return [*values[:7], cell, *values[8:]]


@pytest.fixture
def saved(tmp_path):
    def saved(frame):
        frame.to_csv(tmp_path / "a.csv", index=False)
        return tmp_path / "a.csv"

    return saved


DAYS = [str(datetime.date(2024, 1, 1) + datetime.timedelta(day)) for day in range(ROWS)]
ROLES = [
    ("id", with_cell(COUNT, 6), "left out"),
    ("OrderID", with_cell(7 * COUNT + 1000, ""), "left out"),
    ("sample_no", with_cell(COUNT, "7b"), "left out"),
    ("id_client", 3 * COUNT + 500, "left out"),
    ("when", 1_700_000_000 + 3600 * COUNT, "left out"),
    ("created_at", 1_700_000_000_000 + 10**9 * (COUNT * 37 % ROWS), "left out"),
    ("day", with_cell(DAYS, "unknown"), "left out"),
    ("order_date", 45_000 + COUNT // 2, "left out"),
    ("temperature", 2 * COUNT - 40, "number"),
    ("temperature", COUNT - 20, "number"),
    ("year", 1950 + COUNT, "number"),
    ("humid", 3 * COUNT, "number"),
    ("sales_to_date", 30_000 + 97 * COUNT, "number"),
    ("population", np.random.default_rng(0).integers(4e8, 15e8, ROWS), "number"),
    ("weight", with_cell(COUNT % 9 + 0.5, "NA"), "number"),
    ("version", np.resize(["1.2.10", "1.3.11", "2.1.10"], ROWS), "category"),
    ("app", np.resize(["1.2.10", "1.3.11", "2.1.10"], ROWS), "category"),
    ("town", with_cell(np.resize(["Ulm", "Rom"], ROWS), "2024-01-31"), "category"),
    ("store_id", COUNT % 5, "category"),
]


@pytest.mark.parametrize(("name", "values", "role"), ROLES, ids=[each[0] for each in ROLES])
def test_a_role_goes_by_whole_words_and_most_cells(saved, name, values, role):
    reader = Reader(saved(table(**{name: values})))
    assert reader.roles[name] == role
    assert (role == "left out") == any("left out" in line for line in reader.told)


def test_a_few_measurements_that_all_differ_are_no_row_numbers():
    few = table(list("aabba"), body_mass_index=[22, 19, 31, 35, 24], rank=[3, 1, 2, 5, 4])
    assert set(Reader(few).roles.values()) == {"number"}


def test_a_count_is_refused_only_where_a_wrong_guess_would_cost():
    assert Reader(table(MIXED, step=COUNT)).roles["step"] == "left out"
    with pytest.raises(InputError, match=r"'step' counts from 0 to 59.*drop=.*keep="):
        Reader(table(step=COUNT))
    assert Reader(table(step=COUNT), keep="step").roles["step"] == "number"


@pytest.mark.parametrize("column", [{"patient": COUNT + 1001}, {"reynolds_number": 37 * COUNT**2}])
def test_a_doubtful_name_or_count_is_refused_if_the_labels_go_with_it(column):
    assert "left out" in Reader(table(MIXED, **column)).roles.values()
    with pytest.raises(InputError, match=r"drop=.*keep="):
        Reader(table(**column))


def test_pandas_own_types_are_read(tmp_path):
    months = pd.period_range("2020-01", periods=ROWS, freq="M")
    columns = {"bin": pd.cut(SIZE, 3), "raw": SORTED.astype("S").tolist(), "month": months}
    reader = Reader(
        table(pd.cut(COUNT, [-1, 9, 99]), few=pd.arrays.SparseArray(COUNT % 2), **columns)
    )
    assert list(reader.roles.values()) == ["number", "category", "category", "left out", "number"]
    assert set(reader.labels) == {"(-1, 9]", "(9, 99]"}
    table(month=months).to_parquet(tmp_path / "a.parquet")
    assert Reader(tmp_path / "a.parquet").roles["month"] == "left out"


def test_a_long_whole_float_is_the_category_of_its_integer():
    stores = 10**12 + COUNT % 3
    reader = Reader(table(store_id=stores))
    np.testing.assert_array_equal(reader.ask(table(store_id=stores.astype(float))), reader.x)


def test_a_later_column_of_lists_is_refused_by_name():
    with pytest.raises(InputError, match="'town' holds list"):
        Reader(table(town=MIXED)).ask(table(town=[["Ulm"]] * ROWS))


def test_a_later_task_cannot_change_a_choice_unannounced():
    reader = Reader(data := table(id=COUNT, rooms=COUNT % 4))
    for options in ({"keep": "id"}, {"drop": "rooms"}):
        with pytest.raises(InputError, match="only its first task"):
            reader.learn(data, **options)
    np.testing.assert_array_equal(reader.learn(data, drop="id", keep="rooms")[0], reader.x)


def test_a_column_outside_all_that_was_learnt_is_named():
    reader = Reader(table(dose=COUNT / 7))
    reader.ask(table(dose=with_cell(COUNT / 7, 99)))
    reader.learn(table(dose=COUNT / 7 + 20))
    reader.ask(table(dose=COUNT / 7 + 20))
    assert reader.told == []
    reader.ask(table(dose=COUNT / 7 + 50))
    assert "60 numbers outside all that the model has learnt: 'dose'" in reader.told[0]


def test_declared_types_are_believed():
    codes = COUNT % 3 + 1
    declared = {"coded": pd.Categorical(codes), "digits": pd.array(codes.astype(str), "string")}
    roles = Reader(table(plain=codes, **declared)).roles
    assert list(roles.values()) == ["number", "category", "category", "number"]
    assert Reader(table(pd.Categorical(["NA", "EU", None]))).labels == ["NA", "EU"]


def test_any_number_of_categories_stay_apart_in_any_order():
    reader = Reader(table(item=np.resize(["p", "q"], ROWS)))
    later = pd.DataFrame({"item": ["p", "q", "", *(f"item {i}" for i in range(5000))], "size": 0})
    inputs = reader.learn(later.assign(label="a"))[0]
    assert (len(np.unique(inputs, axis=0)), inputs.shape[1]) == (len(later), reader.x.shape[1])
    np.testing.assert_array_equal(reader.ask(later[::-1]), inputs[::-1])
    assert reader.told == []
    reader.ask(later[:1].assign(item="other"))
    assert "has not learnt: 'item', such as 'other'" in reader.told[0]


@pytest.mark.slow
def test_categories_that_come_late_are_learnt():
    items = np.repeat(np.arange(200), 4)
    data = pd.DataFrame({"item": [f"item {i}" for i in items], "label": items * 7 % 11})
    model = Model().learn(data[:32]).learn(data[32:])
    assert model.evaluate(data)["accuracy"] == 1


def test_a_category_is_the_same_as_a_float_and_words_for_nothing_are_categories():
    words = ["2", "4", "5more", "NA", "none", "-", ""]
    reader = Reader(table(doors=np.resize(words, ROWS)))
    assert len(np.unique(reader.x[:, :-1], axis=0)) >= len(words)
    expected = reader.ask(pd.DataFrame({"doors": ["2", "4", ""], "size": 0}))
    for doors in ([2, 4, np.nan], pd.array([2, 4, None], "Int64"), ["2.0", "4.00", None]):
        np.testing.assert_array_equal(
            reader.ask(pd.DataFrame({"doors": doors, "size": 0})), expected
        )


def test_nulls_are_missing_and_big_labels_stay_exact():
    big = [2**60 + 1, None, 2**60 + 2]
    coded = {"tag": ["u", "v", None], "label": big}
    frame = pa.table({name: pa.array(each).dictionary_encode() for name, each in coded.items()})
    for data in (frame, pl.DataFrame(coded), pd.DataFrame(coded | {"label": pd.array(big)})):
        reader = Reader(data)
        assert (reader.labels, reader.x.sum(axis=1).tolist()) == (big[::2], [1, 0])
        assert "skipped 1 of its rows" in reader.told[0]


def test_labels_lose_their_padding_and_twins_bring_a_notice():
    told, x = [], [[0.5], [1.5]]
    model = Model("slda", tell=told.append).learn(pd.DataFrame({"u": [0.5, 9], "y": ["a", "a "]}))
    model = model.learn(x, [True, False])
    assert (model.labels, told) == (("a", False, True), [])
    model.learn(x, [1, 7])
    assert "True and 1 look alike" in told[0]


def test_one_example_a_class_is_learnt_but_measurements_are_no_classes():
    rng = np.random.default_rng(0)
    assert len(Model("slda").learn(rng.normal(size=(20, 1)), np.arange(20)).labels) == 20
    weights = (35 + rng.gamma(2, 45, 578)).astype(int)
    with pytest.raises(InputError, match="look like measurements"):
        Model("slda").learn(pd.DataFrame({"age": rng.normal(size=578), "label": weights}))


def test_a_column_does_not_stand_in_for_one_of_another_case():
    reader = Reader(data := table(T=SIZE + 1, t=SIZE + 2))
    np.testing.assert_array_equal(reader.ask(data.rename(columns={"size": "SIZE"})), reader.x)
    with pytest.raises(InputError, match="lacks the model's column 'T'"):
        reader.ask(data.drop(columns="T"))


def test_no_level_of_an_index_is_an_input(tmp_path):
    pd.concat([table(), table()], keys=[3, 4]).to_parquet(tmp_path / "a.parquet")
    assert Reader(tmp_path / "a.parquet").roles == {"size": "number"}


def test_nested_columns_are_read_or_refused_by_name():
    pairs = [[1.5, 2.5], [3.5, 4.5]]
    columns = {"list": pairs, "array": pl.Series(pairs, dtype=pl.Array(pl.Float32, 2))}
    frame = pl.DataFrame(columns | {"at": [{"u": 5.5}, {"u": 6.5}], "label": ["a", "b"]})
    assert Reader(frame).x.tolist() == [[1.5, 2.5, 1.5, 2.5, 5.5], [3.5, 4.5, 3.5, 4.5, 6.5]]
    assert Reader(frame.to_pandas(), drop=["list", "at"]).x.tolist() == pairs
    ragged = frame.with_columns(list=pl.Series([[1.5], [1.5, 2.5]]))
    with pytest.raises(InputError, match=r"column 'list' holds .*list"):
        Reader(ragged)
    assert Reader(ragged, drop="list").x.shape == (2, 3)


def test_prose_without_an_encoder_names_the_option():
    reader = Reader(table(note=[f"please send me order {i} again" for i in COUNT]))
    assert "prose is in 'note'; to learn texts, pass encoder=" in reader.told[0]


def test_series_of_another_length_bring_a_notice():
    series = np.random.default_rng(0).normal(size=(4, 40, 2))
    reader = Reader(series, list("abab"))
    assert reader.ask(series[:, :20]).shape == series.shape
    assert "stretched 4 examples" in reader.told[0]


def test_rows_are_series_only_where_that_reading_serves():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    walks = rng.normal(size=(200, 40)).cumsum(axis=1)
    sensors = walks + 3 * np.outer(y, np.arange(40) == 17) * 0.7
    waves = np.sin(np.outer(0.3 + 0.3 * y, np.arange(40)) + rng.uniform(0, 7, (200, 1)))
    ragged = np.where(
        np.arange(40) < rng.integers(9, 41, (200, 1)), np.diff(walks, prepend=0), np.nan
    )
    kinds = [Reader(x, y).schema.kind for x in (sensors, waves, ragged)]
    assert kinds == ["table", "series", "series"]


def test_parquet_lists_are_read_in_chunks_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr("nesyjax.data.readers.frames._VALUES_AT_ONCE", 40)
    lists = [[size] * 4 for size in SIZE[:40]] + [None] * (ROWS - 40)
    table(embedding=lists).to_parquet(path := tmp_path / "a.parquet")
    reader = Reader(path)
    chunks = reader.pipeline.read(None, path, None, {}).chunks()
    assert max(len(chunk.places) for chunk in chunks) < 20
    np.testing.assert_array_equal(reader.x, Reader(table(embedding=lists)).x)


@pytest.mark.parametrize(
    ("first", "later"), [("m", "M"), ("M", "m"), ("2", "2.0"), ("Late", "late")]
)
def test_a_spelling_that_joins_an_earlier_tasks_category_brings_a_notice(first, later):
    reader = Reader(table(tag=np.resize(["x", first.replace("Late", "y")], ROWS)))
    reader.learn(table(tag=np.resize(["x", first], ROWS)))
    assert reader.told == []
    for step in (reader.ask, reader.learn):
        step(table(tag=np.resize(["x", later], ROWS)))
        assert f"as another: 'tag', such as {later!r}" in reader.told.pop()
    reader.ask(table(tag=np.resize(["x", first], ROWS)))
    assert reader.told == []


def test_a_decimal_comma_changes_no_category(tmp_path):
    reader = Reader(table(dose=pd.Categorical(np.resize([2, 0.125, 2.5, 1], ROWS))))
    data = table(dose=np.resize([2, 0.125, 2.5, 1], ROWS))
    data.to_csv(path := tmp_path / "a.csv", sep=";", decimal=",", index=False)
    np.testing.assert_allclose(reader.ask(path), reader.x)
    reader.ask(table(dose=["1,000"] * ROWS))
    assert "has not learnt" in reader.told[-1]


@pytest.mark.parametrize("cell", ["7.0", "7,0", "7,5"])
def test_an_earlier_model_keeps_the_shared_input_of_a_number(cell):
    reader = Reader(table(tag=MIXED))
    tag, size = reader.schema.columns
    columns = [dataclasses.replace(tag, width=10), size]
    reader.schema = dataclasses.replace(reader.schema, columns=columns, hashed_inputs=0)
    assert reader.ask(table(tag=[cell] * ROWS))[0, 2 + zlib.crc32(cell.encode()) % 8] == 1


def test_integers_of_128_bits_are_read():
    plain = pl.DataFrame({"count": [1, None, 5], "pair": [[1, 2], [3, 4], [5, 7]]})
    wide = plain.cast({"count": pl.Int128, "pair": pl.List(pl.Int128)})
    reader = Reader(wide, pl.Series([0, 1, 2**60 + 1], dtype=pl.Int128))
    assert (reader.x.tolist(), reader.labels) == (reader.ask(plain).tolist(), [0, 1, 2**60 + 1])


@pytest.mark.parametrize("cell", [lambda size: [size, 1.5], lambda size: {"u": size, "v": [1.5]}])
def test_a_null_list_or_struct_is_missing_even_in_a_row_alone(cell):
    reader = Reader(data := table(e=[None, *map(cell, SIZE[1:])]))
    for row in (data[:1], pa.Table.from_pandas(data)[:1], pl.from_pandas(data)[:1]):
        np.testing.assert_array_equal(reader.ask(row), reader.x[:1])
    with pytest.raises(InputError, match="column 'e': the model reads"):
        reader.ask(table(e=SIZE))


def test_a_stored_model_knows_its_spellings_and_no_table_is_called_damaged(tmp_path, saved):
    model, told = Model("slda").learn(table(tag=MIXED)), []
    nesyjax.save(model, tmp_path / "m.npz")
    model = dataclasses.replace(nesyjax.load(tmp_path / "m.npz"), tell=told.append)
    model.predict(table(tag=["A"] * ROWS))
    assert "learnt in another spelling" in told[0]
    with pytest.raises(InputError, match=r"a\.csv is no model"):
        nesyjax.save(model, saved(table()))
