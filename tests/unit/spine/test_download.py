import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ansible_collections.gpurig.llm.plugins.module_utils import download as downloads
from ansible_collections.gpurig.llm.plugins.module_utils.download import download, mirrored
from ansible_collections.gpurig.llm.plugins.module_utils.errors import RigError

BODY = bytes(range(256)) * 400
SHA256 = hashlib.sha256(BODY).hexdigest()


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        if self.path.startswith("/to/"):
            self.send_response(302)
            self.send_header("Location", f"http://127.0.0.1:{self.path[4:]}/file")
            return self.end_headers()
        if self.path == "/private" and self.headers["Authorization"] != "Basic bWU6aHVudGVyMg==":  # me:hunter2
            return self.send_error(401)
        if self.path == "/missing":
            return self.send_error(404)
        ranged = "Range" in self.headers and self.path != "/no-ranges"
        start = int(self.headers["Range"][6:-1]) if ranged else 0
        self.send_response(206 if ranged else 200)
        self.send_header("Content-Length", str(10**18 if self.path == "/huge" else len(BODY) - start))
        self.end_headers()
        return self.wfile.write(BODY[start : start + 30_000] if self.path == "/drops" else BODY[start:])

    def log_message(self, *_):
        pass


@pytest.fixture
def start_mirror(monkeypatch):
    monkeypatch.setattr(downloads.time, "sleep", lambda _: None)
    servers = []

    def start():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_mirror_that_keeps_dropping_is_resumed_to_the_end(start_mirror, tmp_path):
    mirror = start_mirror()
    assert download(f"{mirror.url}/drops", tmp_path / "file", SHA256)
    assert (tmp_path / "file").read_bytes() == BODY
    assert [headers["Range"] for _, headers in mirror.requests] == [
        None,
        "bytes=30000-",
        "bytes=60000-",
        "bytes=90000-",
    ]


def test_a_server_without_ranges_starts_the_file_again(start_mirror, tmp_path):
    (tmp_path / "file.part").write_bytes(BODY[:500])
    download(f"{start_mirror().url}/no-ranges", tmp_path / "file", SHA256)
    assert (tmp_path / "file").read_bytes() == BODY


def test_a_good_file_is_not_fetched_again_and_a_damaged_one_is(start_mirror, tmp_path):
    url = f"{start_mirror().url}/file"
    (tmp_path / "file").write_bytes(BODY)
    assert not download(url, tmp_path / "file", SHA256)
    (tmp_path / "file").write_bytes(b"damaged")
    assert download(url, tmp_path / "file", SHA256)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [BODY]


@pytest.mark.parametrize(
    ("path", "sha256", "cause"),
    [("file", "0" * 64, "wrong checksum"), ("missing", SHA256, "404"), ("huge", SHA256, "Not enough disk space")],
)
def test_a_failed_download_names_the_cause_and_leaves_nothing(start_mirror, tmp_path, path, sha256, cause):
    with pytest.raises(RigError, match=cause):
        download(f"{start_mirror().url}/{path}", tmp_path / "file", sha256)
    assert not list(tmp_path.iterdir())


def test_a_token_follows_a_redirect_only_to_the_same_host(start_mirror, tmp_path):
    hub, storage = start_mirror(), start_mirror()
    for name, server in (("same", hub), ("other", storage)):
        download(f"{hub.url}/to/{server.server_port}", tmp_path / name, SHA256, headers={"Authorization": "Bearer t"})
    assert [headers["Authorization"] for _, headers in hub.requests] == ["Bearer t"] * 3
    assert [headers["Authorization"] for _, headers in storage.requests] == [None]


def test_a_mirror_that_asks_gets_its_login_from_netrc(start_mirror, tmp_path, monkeypatch):
    mirror = start_mirror()
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    for name in ("file", "private"):
        download(f"{mirror.url}/{name}", tmp_path / name, SHA256)
    assert (tmp_path / "private").read_bytes() == BODY
    assert ["Authorization" in headers for _, headers in mirror.requests] == [False, False, True]


@pytest.mark.parametrize(
    ("netrc", "cause"),
    [
        ("machine nas login me password hunter2\ndefault login me password hunter2\n", "401"),
        ("machine 127.0.0.1 login me password wrong\n", "401"),
        ("machine 127.0.0.1 login me hunter2 x\n", r"line 1 of .*\.netrc"),
    ],
)
def test_a_login_that_is_missing_or_wrong_is_named_and_not_shown(start_mirror, tmp_path, monkeypatch, netrc, cause):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".netrc").write_text(netrc)
    with pytest.raises(RigError, match=cause) as refusal:
        download(f"{start_mirror().url}/private", tmp_path / "file", SHA256)
    assert "hunter2" not in str(refusal.value)


def test_the_longest_whole_prefix_picks_the_mirror():
    mirrors = {"https://github.com": "http://nas/gh/", "https://github.com/a/": "http://nas/a"}
    assert mirrored("https://github.com/a/b", mirrors) == "http://nas/a/b"
    assert mirrored("https://github.com/ab/c", mirrors) == "http://nas/gh/ab/c"
    assert mirrored("https://github.community/x", mirrors) == "https://github.community/x"


@pytest.mark.parametrize("sha256", [SHA256, None])
def test_rubbish_that_a_power_cut_left_in_the_partial_file_costs_no_second_run(start_mirror, tmp_path, sha256):
    (tmp_path / "file.part").write_bytes(BODY[:1000] + bytes(1000))
    assert download(f"{start_mirror().url}/file", tmp_path / "file", sha256)
    assert (tmp_path / "file").read_bytes() == BODY
