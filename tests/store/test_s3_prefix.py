"""Credentials that hold only under a prefix, behind a stand-in for such a policy."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from drivers import write_space
from helpers import TINY

import lyot_ray


class Policy(BaseHTTPRequestHandler):
    def handle_any(self):
        parts, prefix = urlsplit(self.path), self.server.prefix
        listed = parse_qs(parts.query).get("prefix", [""])[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_allowed = parts.path.startswith(f"/bucket/{prefix}") or listed.startswith(prefix)
        status, headers, content = 403, [], b""
        if is_allowed or "delete" in parts.query:
            server = http.client.HTTPConnection("127.0.0.1", self.server.behind)
            server.request(self.command, self.path, body, dict(self.headers))
            answer = server.getresponse()
            status, headers, content = answer.status, answer.getheaders(), answer.read()
        self.send_response(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def log_message(self, *_):
        pass


@pytest.fixture
def results(s3):
    with ThreadingHTTPServer(("127.0.0.1", 0), Policy) as policy:
        policy.behind, policy.prefix = s3.port, s3.results.removeprefix("s3://bucket/") + "/"
        threading.Thread(target=policy.serve_forever, daemon=True).start()
        yield f"{s3.results}?endpoint_override=http://127.0.0.1:{policy.server_port}"
        policy.shutdown()


@pytest.mark.slow
def test_they_train_read_and_delete(results, tune, tmp_path, lyot):
    write_space(tmp_path, f"base={TINY}")
    finished = tune("--profile=laptop", "--results", results).finish()
    assert finished.code == 0, finished.err
    assert lyot_ray.list_runs(results=results).status.tolist() == ["exhausted"]
    assert lyot_ray.remove("space/default/0", results=results) > 0


def test_they_pass_the_first_check_and_others_dont(results, lyot):
    assert lyot("tune", "single", "--dry-run", "--format=json", "--results", results).code == 0
    elsewhere = results.replace("s3://bucket/", "s3://bucket/other")
    assert lyot("tune", "single", "--dry-run", "--results", elsewhere).is_refusal("credentials")
