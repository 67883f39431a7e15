"""Users' text stays text in `results.csv`, and numbers stay numbers."""

import csv
import json

from experiments._launch.findings import Findings, write_findings

FORMULAS = ["=1+1", "+a", "-1+2", "@x", " =1", "\t=1", "\n=1", "＝1", "-inf", '=a,"b"', "'=1+1"]
PLAIN = ["-1", "+2.5", "-1e-05", "-1.", "+", "-", "a=b", "a;=1", "'tis", -3, -0.5, float("-inf")]


def test_no_formula_reaches_the_results(tmp_path):
    rows = [{"set": value, "=x": {"y": None}} for value in FORMULAS + PLAIN]
    write_findings(tmp_path, "toy", {}, Findings(text=[], data={"runs": rows}, rows=rows))
    with (tmp_path / "results.csv").open(newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    assert header == ["set", "'=x_y"]
    expected = [f"'{each}" for each in FORMULAS] + [str(each) for each in PLAIN]
    assert lines == [[each, ""] for each in expected]
    assert b'"a;=1"' in (tmp_path / "results.csv").read_bytes()
    assert json.loads((tmp_path / "results.json").read_text())["runs"] == rows
