"""A table as people save it must give the numbers and labels of the clean one."""

import numpy as np
import pytest

from nesyjax import InputError
from nesyjax.data.readers.any_data import open_source
from tests.data.inputs import Reader

CLEAN = "size,weight,label\n1.5,-2,thé\n0.25,1200,oak\n3,4.75,thé\n"
X = [[1.5, -2], [0.25, 1200], [3, 4.75]]
Y = ["thé", "oak", "thé"]


@pytest.fixture
def read(tmp_path):
    def read(contents, later=None, name="data.csv", kind=None, **options):
        def write(contents):
            (path := tmp_path / name).write_bytes(getattr(contents, "encode", lambda: contents)())
            return path

        reader = Reader(write(contents), kind=kind, **options)
        read.told = reader.told
        if later:
            return reader.ask(write(later), **options).tolist(), []
        return reader.x.tolist(), reader.labels

    return read


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "    "),
    "a stated separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "a title": "Trees of 2024\n\n" + CLEAN,
    "a padded title": "Trees,,\n" + CLEAN,
    "a title with a comma": "Trees, spring\n" + CLEAN,
    **{
        f"the title {title}": f"{title}\n{CLEAN}"
        for title in [
            "Trees, Kent, 2024",
            "By:,Ann,",
            "Survey,2024,",
            "# comment a, b, c, d",
            "[2024] Survey",
        ]
    },
    "separators after the rows alone": CLEAN.replace("\n", ",\n").replace("l,\n", "l\n"),
    "R's row names": "size weight label\n1 1.5 -2 thé\n2 0.25 1200 oak\n3 3 4.75 thé\n",
    "spaces and decimal commas": "thé 1,5 -2\noak 0,25 1200\nthé 3 4,75\n",
    "NumPy's comment": "# " + CLEAN,
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "padding": CLEAN.replace(",", " ,  "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "thousands": CLEAN.replace("1200", '"1,200"').replace("-", "−"),
    "pandas' index": "".join(
        f"{i},{row}\n" for i, row in zip(["", 0, 1, 2], CLEAN.split(), strict=True)
    ),
    "pandas' index twice": "".join(
        f"{i},{row}\n"
        for i, row in zip([",Unnamed: 0", "0,5", "1,2", "2,9"], CLEAN.split(), strict=True)
    ),
    "no header": "thé,1.5,-2\noak,.25,1.2e3\nthé,3,4.75",
}


@pytest.mark.parametrize("name", SAVED)
def test_reads_the_same_however_it_was_saved(read, name):
    assert read(SAVED[name]) == (X, Y)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "data.csv is empty"),
        (" \n,,\n", "data.csv is empty"),
        ("a,b,label\n", "no examples below its header"),
        (CLEAN + "1,oak\n", "line 5 has 2 cells; expected 3"),
        (CLEAN + "1,2,3,oak\n", "line 5 has 4 cells; expected 3"),
        (CLEAN + '1,2,"oak\n3,4,elm\n', "line 5: a quote is never closed"),
        (CLEAN + "1,2O,oak\n1,2,oak\n1,2,oak\n", "line 5, column 'weight': '2O' is not a"),
        (CLEAN + "1,inf,oak\n", "line 5, column 'weight': 'inf' is not a finite"),
        (CLEAN.replace("label", "tree"), "no column called label.*'size', 'weight', 'tree'"),
        (CLEAN.replace("size", "class"), "the label may be class or label"),
        (CLEAN.replace("size", "weight"), "two columns are called 'weight'"),
        ("a;label\n1,234;x\n2,500;y\n", "line 2 has 1,234, which may be thousands or decimals"),
        ("a;label\n1,5;x\n2.5;y\n", "line 3 has 2.5, but line 2 has 1,5"),
        (CLEAN + '1,2,"oak\n3,4,elm\n5,6,oak"\n', "line 5: a quote joins the rows up to line 7"),
        ("size,weight\n1,2.5,3\n1,4.5,6\n", "line 2 has 3 cells; expected 2"),
        ("a,y\n" + "".join(f"{i} km/h,x\n" for i in range(20)), "line 2, column 'a': '0 km/h'"),
        ("a,y\n" + "".join(f"{i},x\n" + 2 * "<LOD,x\n" for i in range(20)), "line 3.*'<LOD'"),
        ("a;y\n" + 2100 * "1;x\n" + "1.250;x\n", "line 2102.*'1.250'.*decimal="),
        ("@relation r\n@attribute a real\n@data\n1,2\n", "line 4 has 2 .*; expected 1"),
        (b"PK\x03\x04sheet", "is a spreadsheet"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_mistake_or_ambiguity_names_its_place(read, contents, cause):
    with pytest.raises(InputError, match=cause):
        read(contents)


def test_a_cell_may_have_line_breaks(read):
    assert read('a,b,y\n1,2,"old,\noak"\n')[1] == ["old,\noak"]


def test_pandas_numbers_are_no_data(read):
    assert read("0,1,2\n.5,1.5,a\n.5,2.5,b\n", label="-1") == ([[0.5, 1.5], [0.5, 2.5]], ["a", "b"])
    rows = [f"{i},7,a\n" for i in range(20)]
    assert read("".join(rows), label="-1")[0] == 20 * [[7]]
    assert read("".join(["index,n,y\n", *reversed(rows)]), "n\n8\n")[0] == [[8]]


def test_a_gap_in_a_series_leaves_its_columns_named(read):
    found, _ = read("id,a,b,y\n1,1,2,u\n2,3,,v\n", "b,a,id\n5,4,9\n", kind="series")
    assert found == [[[4], [5]]]


def test_series_of_any_length_may_come_without_labels(read):
    for later in ("1,.5,1,2\n", ".5,1,2\n"):
        assert read("1,1,2,3\n2,4,5\n", later, kind="series")[0] == [[[0.5], [1], [2]]]


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("@equalLength true\n@seriesLength 3", "the 3 values"),
        ("@classLabel true a b", "not listed"),
    ],
)
def test_a_ts_file_must_keep_its_word(read, head, cause):
    with pytest.raises(InputError, match=cause):
        read(f"{head}\n@data\n1,2:c\n", name="a.ts")


def test_the_user_settles_an_ambiguity(read):
    assert read("a;label\n1,234;x\n", decimal=",")[0] == [[1.234]]
    assert read("a;label\n1,234;x\n", decimal=".")[0] == [[1234]]
    assert read("1,2,a\n3,4,b\n", label="-1") == ([[1, 2], [3, 4]], ["a", "b"])
    assert read("x,y,Class\n1,2,a\n") == ([[1, 2]], ["a"])


def test_later_tables_are_read_by_the_first_ones_columns(read):
    assert read(CLEAN, "Weight,label,size\n7,oak,8\n")[0] == [[8, 7]]
    assert read(CLEAN, "weight,size\nNA,8\n") == ([[8, pytest.approx(1202.75 / 3)]], [])
    assert read(CLEAN, "8,7\n")[0] == read(CLEAN, "8,7,oak\n")[0] == [[8, 7]]
    for later, cause in {
        "size,label\n1,a\n": "lacks the model's column 'weight'",
        "size,weight,age\n1,2,3\n": "has the column 'age'",
        "1,2,3,4\n": "3 columns beside the label; the model takes 2",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(CLEAN, later)


def test_text_becomes_categories_unless_it_names_the_rows(read):
    rows = "".join(f"{i},n{i},{['Red', 'blue', ''][i % 3]},a\n" for i in range(30))
    x, _ = read(f"id,name,colour,y\n{rows}", "id,name,colour\n1,a,RED\n2,b,\n3,c,green\n")
    assert np.count_nonzero(x, axis=1).tolist() == [1, 0, 3]
    assert [row[:2] for row in x] == [[0, 1], [0, 0], [0, 0]]
    assert all(name in read.told[0] for name in ("'id'", "'name'"))


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("A_TRAIN", "1,0,1,2,3,4\n2,4,NaN,0,NaN,NaN\n"),
        ("A_TRAIN.tsv", "1\t0\t1\t2\t3\t4\n2\t4\t2\t0\n"),
        ("A_TEST.txt", "  1.0000000e+00  0  1  2  3  4\n  2.0000000e+00  4  2  0  NaN  NaN\n"),
        ("a.ts", "#about\n@problemName a\n@classLabel true 1 2\n@data\n0,1,2,3,4:1\n4,?,0:2\n"),
    ],
)
def test_series_of_the_ucr_archive_are_filled_and_stretched(read, name, contents):
    x, y = read(contents, name=name)
    assert np.squeeze(x).tolist() == [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0]]
    assert list(map(float, y)) == [1, 2]


def test_series_with_several_channels(read):
    assert read("@data\n1,2:3,4:up\n", name="a.ts") == ([[[1, 3], [2, 4]]], ["up"])
    with pytest.raises(InputError, match="line 2 has 1 channels; the model takes 2"):
        read("@data\n1,2:3,4:up\n", "@data\n1,2:up\n", name="a.ts")


def test_long_smooth_rows_are_series_whatever_the_files_name(read):
    noise = np.random.default_rng(0).normal(size=(20, 40))
    for values, axes in ((noise, 2), (noise.cumsum(axis=1), 3)):
        x, _ = read("".join(f"a,{','.join(map(str, row))}\n" for row in values))
        assert np.ndim(x) == axes


@pytest.mark.parametrize("name", ["town", "home town"])
def test_a_models_only_column_is_not_split(tmp_path, name):
    (path := tmp_path / "a.csv").write_text(f"{name}\nNew York\nLos Angeles\n")
    (chunk,) = open_source(path, None, print, columns=[name, "label"]).chunks()
    assert [column.tolist() for column in chunk.x] == [["New York", "Los Angeles"]]
