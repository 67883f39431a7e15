"""ARFF is read as its format says."""

import numpy as np
import pytest

from nesyjax import InputError
from nesyjax.data.readers.any_data import open_source

HEADER = """% Ann's trees
@RELATION trees
  @attribute 'girth, cm' REAL % at 1 m
@attribute grade{1,2,3}
@attribute "note"\tstring
@attribute kind {none, NA, 'a b', '?'}
@data % rows
"""


def open_arff(tmp_path, contents):
    (path := tmp_path / "a.arff").write_text(contents)
    return open_source(path, None, pytest.fail)


def test_types_quotes_comments_and_separators(tmp_path):
    rows = r"""1.5,1,x,none % it's tall
% a comment

?	2	'it\'s 5% {a}\n\u00e9'	'a b'
 2 , ? , "say \"a\", \\" , "a b",
3 3 '?' NA%
4,3,?,'?'
5,3,Ann's,?"""
    source = open_arff(tmp_path, HEADER + rows)
    assert source.header == ("girth, cm", "grade", "note", "kind")
    assert source.declared == (None, "category", "text", "category")
    ((x, _, lines, *_),) = source.chunks()
    assert [column.to_pylist() for column in x] == [
        ["1.5", "", "2", "3", "4", "5"],
        ["1", "2", "", "3", "3", "3"],
        ["x", "it's 5% {a}\né", 'say "a", \\', "?", "", "Ann's"],
        ["none", "a b", "a b", "NA", "?", ""],
    ]
    assert lines == [8, 11, 12, 13, 14, 15]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,1,x", "line 9 has 3 values; expected 4"),
        ("1,1,x,a b", "line 9 has 5 values"),
        ("1,1,'x,none", "line 9: a quote is never closed"),
        ("1,4,x,none", "line 9: '4' is not among the values declared for 'grade'"),
        ("tall,1,x,none", "line 9: 'tall' is not a number"),
        ("{0 1, 3 none}", "line 9 is a sparse row"),
        ("1,1,x,none,{2}", "has a weight"),
    ],
)
def test_a_wrong_row_is_refused_with_its_line(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        open_arff(tmp_path, HEADER + "1,1,'x\\ny',none\n" + row)


def test_rows_without_quotes_are_split_alike(tmp_path):
    ((x, _, lines, *_),) = open_arff(tmp_path, HEADER + "1, 2 ,x,?,\n,,,\n?\t3 y?  NA").chunks()
    assert [each.to_pylist() for each in x] == [["1", ""], ["2", "3"], ["x", "y?"], ["", "NA"]]
    assert lines == [8, 10]
    with pytest.raises(InputError, match="line 9 has 3 values"):
        open_arff(tmp_path, HEADER + "1,2,x,NA\n1,,x,NA")


def test_a_wrong_header_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 1: an attribute needs a name, in quotes"):
        open_arff(tmp_path, "@attribute sepal length real\n@data\n1")
    with pytest.raises(InputError, match="has no line @data"):
        open_arff(tmp_path, "@attribute a real\n")


def test_a_relational_attribute_holds_channels(tmp_path):
    header = "@attribute r relational\n@attribute a real\n@attribute b real\n@end r\n"
    rows = "@attribute y {'a:b', c}\n@data\n'1,2\\n3,?', 'a:b' % one\n\"5,6\\n7,8\"\tc"
    ((x, labels, *_),) = open_arff(tmp_path, header + rows).chunks()
    np.testing.assert_array_equal(x, [[[1, 3], [2, np.nan]], [[5, 7], [6, 8]]])
    assert labels == ["a:b", "c"]
