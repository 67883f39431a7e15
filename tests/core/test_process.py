import os
import subprocess
import sys

import pytest

from nesyjax.core.process import BLAS_TIMEOUT

COMMAND = "from nesyjax.cli.main import main; sys.argv[1:] = 'inspect', 'none.npz'; main({})"
IN_PYTHON = "import nesyjax; nesyjax.Model; " + COMMAND.format("sys.argv[1:]")


@pytest.mark.parametrize(
    ("program", "given", "expected"),
    [
        pytest.param(IN_PYTHON, None, "None False True", marks=pytest.mark.slow),
        pytest.param(COMMAND.format(""), None, "20 True True", marks=pytest.mark.slow),
        ("import experiments; assert 'numpy' not in sys.modules", None, "20 False True"),
        ("import experiments", "28", "28 False True"),
    ],
    ids=["called from Python", "command", "experiment", "the user's choice"],
)
def test_only_programs_change_their_process(program, given, expected):
    environment = {name: value for name, value in os.environ.items() if name != BLAS_TIMEOUT}
    report = f"print(os.getenv('{BLAS_TIMEOUT}'), gc.get_freeze_count() > before, gc.isenabled())"
    printed = subprocess.check_output(
        [
            sys.executable,
            "-c",
            f"import gc, os, sys; before = gc.get_freeze_count(); {program}; {report}",
        ],
        env=environment | ({BLAS_TIMEOUT: given} if given else {}),
        text=True,
    )
    assert printed.strip() == expected
