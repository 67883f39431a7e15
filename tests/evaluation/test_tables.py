import re

import pytest

from nesyjax import Run, summary
from nesyjax.evaluation.reports.markup import Table, literal, to_latex
from nesyjax.evaluation.reports.tables import interval


def test_intervals_follow_students_t():
    assert interval([0.1, 0.2, 0.3]) == pytest.approx({"mean": 0.2, "ci95": 0.43027 / 3**0.5}, 1e-4)
    assert interval([0.5, None]) == {"mean": 0.5, "ci95": None}
    assert interval([None]) == {"mean": None, "ci95": None}


def test_tables_lead_with_the_fields_metrics_and_say_what_a_last_is():
    figures = {"final_accuracy": 0.75, "average_incremental_accuracy": 0.875}
    run = Run(method="er", scenario="class", seed=0, accuracy=[[1.0], [0.5, 1.0]], **figures)
    assert "| method | final % | incremental % |" in summary([run])
    assert "`A_last` is not the final accuracy" in summary([run])
    assert r"er & 75.00 & 87.50 & 75.00 & 100.00 & 50.00 & $-$50.00 \\" in summary(
        [run], latex=True
    )
    assert re.search("^% .*`A_last` is not the final", summary([run], latex=True), re.MULTILINE)


def test_latex_keeps_users_text_as_text():
    rows = [[literal(r"\input{x} | 5% `a`"), "1.00 +- 0.10"], ["[a]_b & c", "-"]]
    assert to_latex(["Told nothing.", Table(["name", "final %"], rows)]) == "\n".join(
        [
            "% Told nothing.",
            r"\begin{tabular}{lr}",
            r"\toprule",
            r"name & final \% \\",
            r"\midrule",
            r"\texttt{\textbackslash{}input\{x\} \textbar{} 5\% `a`} & 1.00 $\pm$ 0.10 \\",
            r"{[}a]\_b \& c & -- \\",
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )
