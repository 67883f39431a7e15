"""One table reads the same in every format and form, and damaged files are refused."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nesyjax import InputError
from nesyjax.data.encoding.encode import encode
from nesyjax.data.readers import text
from nesyjax.data.readers.any_data import open_source
from nesyjax.data.schema.inference import Target, infer_schema
from nesyjax.data.schema.layout import match_schema
from nesyjax.storage import atomic


def random_table(seed, rows=30):
    rng = np.random.default_rng(seed)
    sizes = rng.normal(size=rows).round(2) * 10.0 ** rng.integers(0, 3)
    return pd.DataFrame(
        {
            "sample": rng.permutation(rows) + 1,
            "size": np.where(rng.random(rows) < 0.1, np.nan, sizes.round(2)),
            "count": rng.integers(0, 5, rows),
            "tree type": rng.choice(["red oak", "érable", 'elm, "old"', "a;b"], rows),
            "seen": [
                datetime.date(2024, 1 + int(n) % 12, 13 + int(n)) for n in rng.integers(0, 3, rows)
            ],
            "alive": rng.random(rows) < 0.5,
            "label": rng.choice(["thé", "x"], rows),
        }
    )


def read(data, needed=True, told=None, **options):
    source = open_source(data, None, ([] if told is None else told).append, **options)
    schema, _ = infer_schema(source, Target())
    chunks = list(encode(schema, match_schema(schema, source, needed)))
    labels = [label for chunk in chunks for label in chunk.labels or ()]
    return np.concatenate([chunk.x for chunk in chunks]), labels, schema.roles


def assert_same(found, expected):
    np.testing.assert_allclose(found[0], expected[0])
    assert found[1:] == expected[1:]


def arff(frame):
    def nominal(column):
        return "{" + ", ".join(map(repr, column.unique())) + "}"

    cells = frame.astype({"alive": int}).astype(object).where(frame.notna(), "?").map(str)
    rows = (", ".join(repr(c) if " " in c else c for c in row) for row in cells.values)
    types = {"sample": "integer", "size": "REAL", "count": "numeric", "seen": "date yyyy-MM-dd"}
    types["alive"] = "numeric"
    names = "".join(f"@ATTRIBUTE '{n}' {types.get(n) or nominal(cells[n])}\n" for n in frame)
    return f"% trees\n@relation r\n{names}\n@data\n" + "\n% a note\n".join(rows)


def zipped(contents):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", contents)
    return packed.getvalue()


def titled_workbook(frame):
    with pd.ExcelWriter(book := io.BytesIO()) as writer:
        pd.DataFrame([["Trees"]]).to_excel(writer, header=False, index=False)
        frame.to_excel(writer, startrow=2, index=False)
    return book.getvalue()


def as_json(frame, **options):
    return frame.astype({"seen": str}).to_json(**options).encode()


FORMATS = {
    "a.csv": lambda frame: frame.to_csv(index=False).encode(),
    "a.csv.gz": lambda frame: gzip.compress(frame.to_csv().encode()),
    "a.tsv.bz2": lambda frame: bz2.compress(frame.to_csv(sep="\t").encode("utf-16")),
    "a.csv.xz": lambda frame: lzma.compress(frame.to_csv().encode()),
    "a.zip": lambda frame: zipped(frame.to_csv()),
    "a.parquet": lambda frame: frame.set_axis(np.arange(len(frame)) ** 2).to_parquet(),
    "a.xlsx": titled_workbook,
    "a.jsonl": lambda frame: as_json(frame, orient="records", lines=True),
    "lines.json": lambda frame: as_json(frame, orient="records", lines=True),
    "rows.json": lambda frame: as_json(frame, orient="records", indent=1),
    "columns.json": as_json,
    "a.arff": lambda frame: arff(frame).encode(),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_as_the_frame_does(tmp_path, name):
    (path := tmp_path / name).write_bytes(FORMATS[name](frame := random_table(0)))
    assert_same(read(path), read(frame))


def test_frames_of_each_library_and_the_roles_of_their_columns():
    expected = read(frame := random_table(1))
    assert expected[2] == {
        "label": ["'label'"],
        "left out, as they number the rows": ["'sample'"],
        "read as numbers": ["'size'", "'count'", "'alive'"],
        "read as categories": ["'tree type'"],
        "left out, as they are dates": ["'seen'"],
    }
    for other in (pl.from_pandas(frame), pa.Table.from_pandas(frame), frame.convert_dtypes()):
        assert_same(read(other), expected)


@pytest.mark.parametrize("seed", range(40))
def test_a_table_written_at_random_reads_back(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    monkeypatch.setattr(text, "_BLOCK", pick(2**20, 900))
    frame = random_table(seed)
    dates = pick("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%Y%m%d", "%F %H:%M")
    separator = pick(",", ";", "\t", "|", " ")
    written = frame.assign(seen=[day.strftime(dates) for day in frame.seen])
    written["tree type"] = written["tree type"].map(pick(str, str.upper))
    lines = written.to_csv(
        sep=separator,
        decimal=pick(".", ","),
        index=separator != " " and pick(False, True),
        quoting=pick(0, 1),
        na_rep=pick("NA", "?", "" if separator != " " else "NaN"),
    ).splitlines()
    lines.insert(rng.integers(1, len(lines)), pick("", separator * 3))
    contents = pick("", "Trees of Kent\n\n") + "\n".join(lines) + pick("", "\n", "\n\n")
    contents = contents.replace("\n", pick("\n", "\r\n", "\r"))
    (path := tmp_path / "a.txt").write_bytes(
        contents.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    )
    assert_same(read(path), read(frame))


def test_quoted_line_breaks_may_span_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 40)
    frame = pd.DataFrame({"a": np.arange(30) % 4, "label": ["one\ntwo\n\nthree", "b"] * 15})
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    assert_same(read(path), read(frame))
    with path.open("a") as file:
        file.write("1,2,3\n")
    with pytest.raises(InputError, match="line 77 has 3 cells"):
        read(path)


@pytest.mark.parametrize("name", [*FORMATS, "a.ts"])
@pytest.mark.filterwarnings("ignore")
def test_damaged_files_are_read_or_refused(tmp_path, name):
    rng = np.random.default_rng(0)
    whole = b"@classLabel true a b\n@data\n1,2,3:4,5,6:a\n7,?,9:1,2,3:b\n"
    whole = np.frombuffer(FORMATS[name](random_table(0, 8)) if name in FORMATS else whole, np.uint8)
    refusals = []
    for _ in range(12):
        damaged = whole[: rng.integers(1, len(whole)) if rng.random() < 0.3 else None].copy()
        damaged[rng.integers(len(damaged), size=3)] = rng.choice(list(b"\",\n\0\xff{:@'"), 3)
        (path := tmp_path / name).write_bytes(damaged.tobytes())
        try:
            read(path)
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert all(name in each and "\n" not in each for each in refusals)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.xz", "a.zip", "a.parquet", "a.xlsx"])
def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(atomic, "_SMALL", 1000)
    monkeypatch.setattr(atomic, "_MOST_PACKED", 1)
    frame = pd.concat([random_table(0, 2)] * (5000 if "parq" in name else 200))
    (path := tmp_path / name).write_bytes(
        frame.to_parquet(index=False) if "parq" in name else FORMATS[name](frame)
    )
    with pytest.raises(InputError, match=r"unpacks .*limit"):
        read(path)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.pdf", b"%PDF-1.4\n\xe2\xe3\0\0", "application/pdf; nesyjax reads CSV"),
        ("a.db", b"SQLite format 3\0" + bytes(99), "sqlite"),
        ("a.xls", b"<html><table>", "HTML"),
        ("a.json", json.dumps({"name": "x", "size": 3}).encode(), "not a table in JSON"),
        ("a.json", b"[1, 2, 3]", "not a table in JSON"),
        ("a.jsonl", b'{"a": 1, "y": 2}\n{"a": 1, "y"\n', "line 2 is not JSON"),
        ("a.csv", b"(1.5),a\n" + 5 * b"1.5,b\n2.5,a\n", r"line 1, column 1: '\(1.5\)' is not"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, name, contents, cause):
    (path := tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=cause):
        read(path, label="-1")


def test_the_user_settles_an_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("a,label\n1,松\n2,竹\n".encode("shift_jis"))
    assert read(path, encoding="shift_jis")[1] == ["松", "竹"]
    with pytest.raises(InputError, match="encoding="):
        read(path, encoding="no such")


def test_drop_and_keep():
    frame = random_table(0)
    x, _, roles = read(frame, drop=["size,tree type", "3"], keep=["sample", "seen"])
    assert roles["left out, as you asked"] == ["'size'", "'count'", "'tree type'"]
    days = [(day - datetime.date(1970, 1, 1)).days for day in frame.seen]
    np.testing.assert_array_equal(x, np.column_stack([frame["sample"], days, frame.alive]))
    with pytest.raises(InputError, match="have no one reading"):
        read(frame.assign(seen="01/02/2024"), keep=["seen"])


def test_codes_are_left_out_and_measurements_are_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "code": [f"KX {i}" if i % 7 == 0 else str(1000 + 91 * i) for i in range(40)],
            "price": rng.choice(100_000, 40, replace=False),
            "customerId": rng.choice(10**6, 40, replace=False),
            "label": np.arange(40) % 2,
        }
    )
    assert read(frame)[2]["read as numbers"] == ["'price'"]
