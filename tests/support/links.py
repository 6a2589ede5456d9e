"""Checks a link between parties, and stands in for its far end."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def stub(answer):
    """Serves `answer(path, headers, body) -> (status, headers, body)`, and yields its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers["Content-Length"]))
            status, headers, body = answer(self.path, dict(self.headers), sent)
            self.send_response_only(status)
            for name, value in {**headers, "content-length": len(body), "connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def check(party, peer="10000"):
    (link,) = party.post("/peers/check", party_id=peer)
    return link
