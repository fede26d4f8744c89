"""`--push`, with the real client against a local stand-in for the Hub."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

import budgetlm
from budgetlm import UserError

pytestmark = pytest.mark.slow


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != "Bearer good":
            return self.answer({"error": "Invalid credentials"}, 401)
        if self.path == "/api/whoami-v2":
            return self.answer({"name": "ada"})
        if self.path == "/api/validate-yaml":
            return self.answer({})
        if self.path == "/api/repos/create":
            hub.created = json.loads(body)
            if hub.created["organization"] != "ada":
                return self.answer({"error": "Forbidden"}, 403)
            return self.answer({"url": f"{constants.ENDPOINT}/ada/{hub.created['name']}"})
        if "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [file | plain for file in json.loads(body)["files"]]})
        if "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            commit = f"{constants.ENDPOINT}/ada/mine/commit/{'0' * 40}"
            return self.answer({"commitUrl": commit, "commitOid": "0" * 40})
        return self.answer({"error": "Not found"}, 404)

    do_POST = do_GET

    def answer(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setenv("HF_TOKEN", "good")
        yield server
        server.shutdown()


@pytest.mark.parametrize("public", [False, True])
def test_the_whole_folder_is_uploaded_and_is_private_unless_asked(hub, tiny_run, tmp_path, public):
    done = budgetlm.export(tiny_run, tmp_path / "out", push="ada/mine", public=public)
    assert done.url == f"{constants.ENDPOINT}/ada/mine"
    assert hub.files == {file.name: file.read_bytes() for file in done.folder.iterdir()}
    assert b"model='ada/mine'" in hub.files["README.md"]
    assert (hub.created.get("private") or hub.created.get("visibility") == "private") != public


@pytest.mark.parametrize(
    ("token", "repo", "message"),
    [
        ("", "ada/mine", "hf auth login"),
        ("old", "ada/mine", "sign in"),
        ("good", "x", "owner/name"),
    ],
)
def test_what_would_fail_is_refused_first(
    hub, tiny_run, tmp_path, monkeypatch, token, repo, message
):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=message):
        budgetlm.export(tiny_run, tmp_path / "out", push=repo)
    assert not (tmp_path / "out").exists()


def test_a_failed_upload_keeps_the_folder(hub, tiny_run, tmp_path):
    with pytest.raises(UserError, match="hf upload other/mine"):
        budgetlm.export(tiny_run, tmp_path / "out", push="other/mine")
    assert (tmp_path / "out" / "model.safetensors").exists()
