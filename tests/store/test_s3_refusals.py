"""What S3 refuses, from a stand-in on loopback whose one bucket lies in eu-west-1."""

import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from s3_server import KEYS

from lyot_ray.store import s3
from lyot_ray.store.location import Location


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(200 if "/eu-west-1/" in self.headers["Authorization"] else 301)

    def do_PUT(self):
        self.server.puts += 1
        status, code = self.server.answers.pop(0) if self.server.answers else (200, "")
        self.answer(status, f"<Error><Code>{code}</Code></Error>".encode() if code else b"")

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("x-amz-bucket-region", "eu-west-1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    os.environ.update(KEYS)
    s3.connect.cache_clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.puts, server.answers, server.url = 0, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def write(server):
    place = replace(Location.parse("s3://bucket/Token/file", server.url), patience=30)
    place.write(b"content", place)


@pytest.mark.parametrize(
    "answer",
    [
        (403, "AccessDenied"),
        (403, "InvalidAccessKeyId"),
        (403, "SignatureDoesNotMatch"),
        (400, "ExpiredToken"),
    ],
    ids=lambda answer: answer[1],
)
def test_wrong_credentials_fail_at_once(server, answer):
    server.answers = [answer] * 99
    with pytest.raises(PermissionError, match="S3 refuses these credentials for s3://bucket"):
        write(server)
    assert server.puts <= 4  # the client's own retries


def test_an_outage_is_retried_with_one_warning(server, monkeypatch, caplog):
    monkeypatch.setattr(s3, "RETRY_PAUSE_SECONDS", 0)
    server.answers = [(503, "SlowDown")] * 9
    write(server)
    assert (server.puts, len(caplog.messages)) == (10, 1)
    assert "is tried for 30 s more" in caplog.text


@pytest.mark.parametrize("given", [None, "us-west-2", "eu-west-1"])
def test_the_buckets_own_region_is_used(server, given):
    os.environ.update({"AWS_REGION": given} if given else {})
    place = Location.parse("s3://bucket", server.url)
    assert (place.filesystem.region, place.exists()) == ("eu-west-1", True)


def test_a_given_region_needs_no_lookup_at_awss_global_address(server, monkeypatch):
    on_aws = s3.fs.S3FileSystem

    def on_the_stand_in(endpoint_override, **options):
        return on_aws(endpoint_override=server.url, **options)

    monkeypatch.setattr(s3.fs, "S3FileSystem", on_the_stand_in)
    monkeypatch.setattr(s3.fs, "resolve_s3_region", pytest.fail)
    assert Location.parse("s3://bucket?region=eu-west-1").filesystem.region == "eu-west-1"
