"""What the client does when something other than its server is at the address, or in the pid file."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def proxy():
    """Someone's web server. It gives `reply` to everything, and notes each request's token."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.tokens.append(self.headers["Authorization"])
            status, headers, body = server.reply
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tokens, server.reply = [], (502, {}, b"<html>Bad gateway</html>")
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [200, 404, 502])
def test_a_proxys_page_is_named_and_not_shown(run, proxy, status):
    proxy.reply = status, {}, b"<html>Sorry</html>"
    failed = run("status", "--server", proxy.url)
    assert failed.exit_code == 75
    assert f"(HTTP {status}) did not come from a fedsched server" in failed.stderr
    assert "Sorry" not in failed.output


def test_a_redirect_is_not_followed(run, proxy):
    proxy.reply = 307, {"Location": f"{proxy.url}/elsewhere"}, b""
    failed = run("status", "--server", proxy.url)
    assert (failed.exit_code, len(proxy.tokens)) == (75, 1)
    assert "/elsewhere" in failed.stderr


def test_loopback_bypasses_the_proxy_variables(run, proxy, dead_url, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    assert "connection refused" in run("status", "--server", dead_url).stderr
    assert proxy.tokens == []


def test_a_token_goes_only_to_the_server_it_belongs_to(run, proxy, home_at, dead_url, monkeypatch):
    home = home_at(proxy.url)
    monkeypatch.setenv("FEDSCHED_HOME", str(home))
    run("status", "--server", proxy.url)
    monkeypatch.setenv("FEDSCHED_SERVER", dead_url)
    monkeypatch.setenv("FEDSCHED_TOKEN", "another-servers-token")
    run("status", "--home", home)
    assert proxy.tokens == [None, "Bearer the-home-token"]


def test_a_download_that_breaks_off_leaves_the_old_file(run, proxy, tmp_path):
    (tmp_path / "t.csv").write_text("old")
    proxy.reply = 200, {"Content-Length": "1000"}, b"id,x\n"
    assert run("table", "download", "demo/t", "t.csv", "--server", proxy.url).exit_code == 75
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"t.csv": "old"}


@pytest.mark.parametrize("words", [[], ["fedsched", "serve", "--home", "."]], ids=["stranger", "other home"])
def test_network_down_spares_a_process_that_reuses_the_pid(run, home_at, dead_url, words):
    home = home_at(dead_url)
    with subprocess.Popen([sys.executable, "-c", "input()", *words], stdin=subprocess.PIPE) as stranger:
        (home / "server.pid").write_text(str(stranger.pid))
        assert run("network", "down", home.parent).stdout == "No server was running.\n"
        stranger.communicate(b"\n")
    assert stranger.returncode == 0
