"""The wheel is whole: it runs from an empty folder, with no checkout and no network."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_both_commands_run_from_the_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site, empty = tmp_path / "site", tmp_path / "empty"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert "LeCun" in (site / "nesyjax/third_party/mnist/README.md").read_text()
    empty.mkdir()
    environment = os.environ | {"PYTHONPATH": str(site), "NESYJAX_CACHE": str(tmp_path / "cache")}

    def python(*arguments):
        options = {"cwd": empty, "env": environment, "capture_output": True, "text": True}
        result = subprocess.run([sys.executable, *arguments], **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    heavy = "{'distrax', 'matplotlib', 'networkx'}"
    imported = python("-c", f"import nesyjax, sys; print(nesyjax, {heavy} & set(sys.modules))")
    assert str(site) in imported
    assert "set()" in imported
    python("-m", "experiments.split_mnist", "--methods=ncm", "--scenarios=task", "--tasks=1")
    flags = ["--tasks=1", "--methods=symbolic", "--perception=oracle"]
    python("-m", "experiments.sketch_long", *flags)
    for path in empty.glob("runs/*/results.json"):
        assert json.loads(path.read_text())["runs"][0]["a_last"] > 0.55
    assert len(list(empty.glob("runs/*/report.md"))) == 2
