"""A real S3 server on loopback, behind a relay that a test can cut."""

import os
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from urllib.parse import unquote

import boto3
import botocore.config
import botocore.exceptions
import pytest
from drivers import wait_until

KEYS = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"}
FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


PORTS = iter(range(20_000 + os.getpid() % 5_000, 30_000))
"""Below those that the system hands out, which a connection could take before the server does."""


def free_port():
    for port in PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def server_command(port, folder):
    if not shutil.which("weed"):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    ports = {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
    ports |= {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
    options = {**ports, "s3.port": port, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": folder}
    options |= {"volume.max": 100, "master.volumeSizeLimitMB": 64}
    return ["weed", "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the server. While `is_down`, it drops them."""

    daemon_threads, is_down, dropped, request_queue_size = True, False, 0, 128

    only_prefix = None

    def __init__(self, port, host="127.0.0.1"):
        super().__init__((host, 0), socketserver.BaseRequestHandler)
        self.port, self.url = port, f"http://{host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            threading.Thread(target=self._pump, args=(server, client), daemon=True).start()
            self._pump(client, server)

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if self.is_down:
                    self.dropped += 1
                    break
                if self._is_forbidden(data):
                    source.sendall(FORBIDDEN)
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def _is_forbidden(self, data):
        """As a policy would that allows only keys, and listings, under `only_prefix`."""
        if not (self.only_prefix and (request := re.match(rb"[A-Z]+ (/\S*) HTTP/", data))):
            return False
        target, prefix = unquote(request[1].decode()), self.only_prefix
        return not any(each in target for each in (f"/{prefix}", f"prefix={prefix}", "?delete"))


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("s3")
    with (folder / "log").open("w") as log:
        command, environment = server_command(port, folder), {**os.environ, **KEYS}
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    settings = botocore.config.Config(retries={"max_attempts": 0}, proxies={})
    client = boto3.client(
        "s3",
        "us-east-1",
        None,
        False,
        None,
        f"http://127.0.0.1:{port}",
        *KEYS.values(),
        None,
        settings,
    )

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            client.create_bucket(Bucket="bucket")
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return client.put_object(Bucket="bucket", Key="ready", Body=b"yes")

    try:
        wait_until(is_ready, 90)
        yield port
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3(s3_port, monkeypatch):
    """The relay, with `results` as an empty place behind it."""
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    relay = Relay(s3_port)
    relay.results = f"s3://bucket/{uuid.uuid4().hex}"
    relay.options = ("--results", relay.results, "--s3-endpoint", relay.url)
    yield relay
    relay.shutdown()
    relay.server_close()
