"""A stand-in for W&B's server on loopback, with as much of its API as a run needs."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "k" * 40


class WandbServer(ThreadingHTTPServer):
    """`runs` holds each run's logged rows by its id. An id in `deleted` is never taken again."""

    daemon_threads, refusal = True, 410

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", 0
        self.runs, self.projects, self.deleted = {}, {}, set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def delete(self, run_id):
        del self.runs[run_id]
        self.deleted.add(run_id)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests += 1
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        if self.path.endswith("/file_stream"):
            history = request.get("files", {}).get("wandb-history.jsonl", {})
            self.server.runs[self.path.split("/")[-2]] += map(
                json.loads, history.get("content", ())
            )
            return self.answer({})
        query, run_id = request["query"], (request.get("variables") or {}).get("name")
        project = {"id": "1", "name": "lyot-ray", "entity": {"id": "1", "name": "lab"}}
        if "upsertBucket" in query:
            if run_id in self.server.deleted:
                message = f"run {run_id} was previously created and deleted; try a new run id"
                return self.answer({"errors": [{"message": message}]}, self.server.refusal)
            self.server.runs.setdefault(run_id, []) if run_id else None
            self.server.projects.setdefault(run_id, request["variables"].get("project"))
            bucket = {"id": run_id, "name": run_id, "displayName": run_id, "project": project}
            return self.answer({"data": {"upsertBucket": {"bucket": bucket, "inserted": True}}})
        if "createRunFiles" in query:
            names = request["variables"]["files"]
            files = [{"name": name, "uploadUrl": f"{self.server.url}/upload"} for name in names]
            created = {"runID": "1", "uploadHeaders": [], "files": files}
            return self.answer({"data": {"createRunFiles": created}})
        if "RunResumeStatus" in query:
            return self.answer({"data": {"model": project | {"bucket": self.resumable(run_id)}}})
        self.answer({"data": {"viewer": {"id": "1", "entity": "lab", "username": "lab"}}})

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer({})

    def resumable(self, run_id):
        if (rows := self.server.runs.get(run_id)) is None:
            return None
        return {
            **{"id": run_id, "name": run_id, "config": "{}", "wandbConfig": '{"t": {}}'},
            **{"historyLineCount": len(rows), "eventsLineCount": 0, "logLineCount": 0},
            "historyTail": json.dumps([json.dumps(row) for row in rows[-1:]]),
            "eventsTail": "[]",
            "summaryMetrics": json.dumps(rows[-1] if rows else {}),
        }

    def answer(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
