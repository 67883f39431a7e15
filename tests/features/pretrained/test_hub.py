"""Downloads, and their faults, against a local server that stands in for the Hub."""

import hashlib
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from nesyjax import InputError, load_encoder

NAME, COMMIT = "tests/tiny", "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        known = name == NAME and revision in ("main", COMMIT)
        found = known and (hub.folder / file).is_file()
        body = (hub.folder / file).read_bytes() if found else b""
        self.send_response(hub.status or (200 if found else 404))
        if known:
            self.send_header("X-Repo-Commit", COMMIT)
        if not found:
            self.send_header("X-Error-Code", "EntryNotFound" if known else "RepoNotFound")
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        cut = self.server.cuts_off and self.path.endswith(".safetensors")
        self.wfile.write(b"" if cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def point_at(tmp_path, monkeypatch):
    """Points the Hub's client at a local port, with an empty cache, no token and no waits."""

    def point(port):
        url = f"http://127.0.0.1:{port}"
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)

    return point


@pytest.fixture
def hub(tiny, point_at):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = Path(tiny("bert").name)
        server.requests = []
        server.status = None
        server.cuts_off = False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


def refusal(name=NAME, **options):
    with pytest.raises(InputError) as caught:
        load_encoder(name, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_model_is_downloaded_once_and_equals_its_folder(hub, tiny):
    encoder = load_encoder(NAME)
    assert (encoder.name, encoder.revision, encoder.digest) == (NAME, COMMIT, tiny("bert").digest)
    hub.requests.clear()
    assert load_encoder(NAME) == load_encoder(NAME, revision=COMMIT) == encoder
    assert hub.requests == []


@pytest.mark.parametrize(
    ("status", "options", "message"),
    [
        (None, {"name": "tests/absent"}, "unknown model tests/absent"),
        (None, {"revision": "v2"}, "no revision v2"),
        (None, {"name": "no such/na/me"}, "neither a folder nor"),
        (None, {"name": "./absent"}, "is no folder"),
        (401, {}, "unknown model tests/tiny"),
        (503, {}, "HTTP status 503"),
    ],
)
def test_a_refusal_names_its_cause(hub, status, options, message):
    hub.status = status
    assert message in refusal(**options)


def test_no_network(point_at):
    with socket.socket() as closed:  # bound, so that nobody else has the port, but not listening
        closed.bind(("127.0.0.1", 0))
        point_at(closed.getsockname()[1])
        assert "cannot reach the Hugging Face Hub for tests/tiny" in refusal()


def test_a_cut_off_download_fails_and_leaves_nothing_wrong(hub, tiny):
    hub.cuts_off = True
    assert "model.safetensors failed (" in refusal()
    hub.cuts_off = False
    assert load_encoder(NAME).digest == tiny("bert").digest


def test_a_missing_client_names_the_extra(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "nesyjax[pretrained]" in refusal()
