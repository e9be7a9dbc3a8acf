"""Runs a command, and writes what it did on the network to network.json.

Start it in a namespace with loopback alone. A proxy records each HTTP request for the outside.
"""

import json
import os
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

requests, listeners = [], set()


class Recorder(socketserver.StreamRequestHandler):
    def handle(self):
        requests.append(self.rfile.readline().decode().strip())
        self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")


if __name__ == "__main__":
    up = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    assert up == ["lo"], up
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{proxy.server_address[1]}"
    settings = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
    settings |= {name.upper(): value for name, value in settings.items()}
    command = subprocess.Popen(sys.argv[1:], env={**os.environ, **settings})
    while command.poll() is None:
        listeners |= {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN"}
        time.sleep(0.5)
    found = {"requests": requests, "listeners": sorted(listeners)}
    Path("network.json").write_text(json.dumps(found))
    sys.exit(command.returncode)
