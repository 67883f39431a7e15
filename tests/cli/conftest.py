import pytest

from nesyjax.cli.main import main


@pytest.fixture
def nesyjax(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder. Gives its output, or its errors if it should fail."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        out, run.err = capsys.readouterr()
        assert not (status and out)
        return run.err if status else out

    return run
