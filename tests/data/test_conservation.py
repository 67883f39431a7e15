"""Properties of generated tables: nothing is lost unannounced, and the format changes nothing."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.data.inputs import Reader


def draw(rng, values, rows):
    return np.array(values, object)[rng.integers(len(values), size=rows)]


CLEAN = {
    "weight": lambda rng, n: rng.normal(70, 9, n).round(3),
    "tiny": lambda rng, n: rng.normal(0, 1e-9, n).round(15),
    "rooms": lambda rng, n: rng.integers(1, 7, n),
    "paid": lambda rng, n: rng.permutation(np.arange(n) % 2 == 0),
    "town": lambda rng, n: draw(rng, ["Köln", "São Paulo", "a, b", 'the "Hague"'], n),
    "doors": lambda rng, n: rng.permutation(np.resize(["2", "4", "5more"], n)),
    "shop": lambda rng, n: draw(rng, [f"shop {i}" for i in range(n // 3)], n),
}
LOSSY = {
    "OrderID": lambda rng, n: rng.permutation(n) + 1,
    "created": lambda rng, n: [f"2024-03-{day:02}" for day in rng.integers(1, 29, n)],
    "timestamp": lambda rng, n: 1_700_000_000 + 60 * np.arange(n),
    "name": lambda rng, n: [f"person {i}" for i in range(n)],
    "remark": lambda rng, n: [" ".join(draw(rng, "abc de fg hi".split(), 9)) for _ in range(n)],  # noqa: SIM905
    "blank": lambda rng, n: [None] * n,
    "height": lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.integers(1, 4, n)),
    "colour": lambda rng, n: draw(rng, ["red", "Red", "RED", "blue", "2", "2.0"], n),
    "result": lambda rng, n: draw(rng, ["+", "-", "none", "NA", "?", ""], n),
    "bytes": lambda rng, n: draw(rng, [1, 2, 3, 10**12, 10**12 + 1, 10**12 + 2], n).astype(int),
    "consent": lambda rng, n: draw(rng, ["true", "TRUE", "false", "NA"], n),
}


def generate(seed, kinds):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([30, 90, 400]))
    names = ["weight", *rng.permutation(list(kinds)[1:])[: rng.integers(2, 8)]]
    columns = {str(name): kinds[name](rng, rows) for name in rng.permutation(names)}
    return pd.DataFrame(columns | {"label": draw(rng, ["oak", "elm", "=ash"], rows)})


@pytest.mark.parametrize("seed", range(20))
def test_values_that_become_one_input_are_announced(tmp_path, seed):
    """A column that is not used is the extreme case: all its values become one input."""
    table = generate(seed, CLEAN | LOSSY)
    table.to_csv(path := tmp_path / "a.csv", index=False)
    reader = Reader(path)
    announced = "; ".join(reader.told)
    for name in table.columns.drop("label"):
        values = table[name].drop_duplicates().to_numpy()
        table.iloc[[0] * len(values)].assign(**{name: values}).to_csv(path, index=False)
        inputs = (reader.ask(path) - np.median(reader.x, axis=0)).astype(np.float32)
        if len(np.unique(inputs, axis=0)) < max(len(values), 2):
            lines = [part for part in announced.split("; ") if not part.startswith("read as")]
            assert any(repr(name) in line for line in lines), name


def write_arff(table, path):
    def quote(cell):
        return "'" + cell.replace("'", "\\'") + "'" if isinstance(cell, str) else repr(cell)

    table = table.astype(dict.fromkeys(table.select_dtypes(bool), str))
    kinds = {name: "numeric" if table[name].dtype.kind in "if" else "string" for name in table}
    lines = ["@relation r", *(f"@attribute {name} {kind}" for name, kind in kinds.items()), "@data"]
    lines += [",".join(map(quote, row)) for row in table.astype(object).itertuples(index=False)]
    path.write_text("\n".join(lines), encoding="utf-8")


def write_excel(table, path):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        table.to_excel(writer, index=False)
        for row in writer.book.active.rows:
            row[-1].data_type = "s"  # or =ash would be a formula


FILES = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "a.csv.gz": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    "a.tsv": lambda table, path: table.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.json": lambda table, path: table.to_json(path, orient="records", double_precision=15),
    "a.jsonl": lambda t, path: t.to_json(path, orient="records", lines=True, double_precision=15),
    "a.xlsx": write_excel,
    "a.arff": write_arff,
}
FRAMES = {
    "objects": lambda table: table.astype(object),
    "nullable": lambda table: table.convert_dtypes(),
    "backed by Arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "Arrow": pa.Table.from_pandas,
    "Polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "records": lambda table: table.to_records(index=False),
}


@pytest.mark.parametrize("seed", range(6))
def test_a_clean_table_is_the_same_in_every_format_and_brings_no_notice(tmp_path, seed):
    table = generate(seed, CLEAN)
    expected = Reader(table)
    for name, write in FILES.items():
        write(table, tmp_path / name)
    forms = {name: tmp_path / name for name in FILES} | {n: f(table) for n, f in FRAMES.items()}
    for name, data in forms.items():
        found = Reader(data)
        assert (found.roles, found.labels) == (expected.roles, expected.labels), name
        np.testing.assert_allclose(found.x, expected.x, rtol=1e-12, err_msg=name)
        np.testing.assert_allclose(expected.ask(data), expected.x, rtol=1e-12, err_msg=name)
        assert found.told + expected.told == [], name
