"""`help()` on a public name explains every argument, and its example runs."""

import doctest
import inspect
import re

import pytest

import nesyjax
from nesyjax.methods.catalog import METHODS


def examples_of(name):
    """The doctests of a public name and of its members. Each must do its own imports."""
    found = doctest.DocTestFinder().find(getattr(nesyjax, name), name, globs={})
    return [test for test in found if test.examples]


def described_arguments(function):
    section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(function), re.MULTILINE)
    entries = re.findall(r"^    ([\w*, ]+): \S", section[1] if section else "", re.MULTILINE)
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


@pytest.mark.parametrize("name", [name for name in nesyjax.__all__ if examples_of(name)])
@pytest.mark.slow
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    runner = doctest.DocTestRunner(verbose=False)
    report = []
    for test in examples_of(name):
        runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_describes_each_setting(name):
    settings = inspect.signature(METHODS[name]).parameters
    assert set(settings) - described_arguments(METHODS[name]) == set()
