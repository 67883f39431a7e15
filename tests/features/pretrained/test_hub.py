"""Downloads, and their faults, against a local server that stands in for the Hub."""

import hashlib
import shutil
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download

from nesyjax import InputError, load_encoder
from tests.features.pretrained.tiny import shard, write_model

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
        cut = self.server.cut_at if self.path.endswith(".safetensors") else None
        self.wfile.write(body[:cut])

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
        server.cut_at = None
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


@pytest.mark.parametrize("sharded", [False, True])
def test_a_cache_that_another_library_filled_loads_offline(hub, tiny, tmp_path, sharded):
    hub.folder = write_model(tmp_path / "model", "bert")
    if sharded:
        shard(hub.folder)
    for path in hub.folder.rglob("*.*"):
        hf_hub_download(NAME, path.relative_to(hub.folder).as_posix())
    hub.status = 503
    hub.requests.clear()
    with pytest.warns(UserWarning, match="without config_sentence_transformers.json, tokenizer_c"):
        encoder = load_encoder(NAME)
    assert (encoder(["red"]) == tiny("bert")(["red"])).all()
    assert len(hub.requests) == 1
    hub.status = None
    assert load_encoder(NAME) == encoder


def test_a_cache_without_the_weights_is_refused_offline(hub, tmp_path):
    load_encoder(NAME)
    (folder,) = (tmp_path / "hub").glob("models--*")
    shutil.rmtree(folder / ".no_exist")
    (folder / "snapshots" / COMMIT / "model.safetensors").unlink()
    hub.status = 503
    assert "cannot reach the Hugging Face Hub" in refusal()


@pytest.mark.parametrize("cut_at", [0, 3000])
def test_a_cut_off_download_soon_fails_and_leaves_nothing_wrong(hub, tiny, monkeypatch, cut_at):
    # This server never resumes, and a whole chunk makes the client forget its earlier failures.
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    hub.cut_at = cut_at
    assert "model.safetensors failed (" in refusal()
    assert sum(path.endswith(".safetensors") for path in hub.requests) < 30
    hub.cut_at = None
    assert load_encoder(NAME).digest == tiny("bert").digest


def test_a_missing_client_names_the_extra(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "nesyjax[pretrained]" in refusal()
