"""The part of the Hugging Face Hub that serves files, on loopback, for the real client to talk to."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # (repository, revision) -> (commit, files)
        self.tokens = {}  # of the private repositories
        self.sent = []  # the names of the files that were downloaded
        self.headers = []
        self.after_sending = lambda name: None

    def push(self, repository, folder, *revisions, into="", **more):
        files = {into + p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
        files |= more
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits |= {(repository, name): (commit, files) for name in (commit, *(revisions or ["main"]))}
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.headers.append(dict(self.headers))
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, name = map(unquote, rest.partition("/")[::2])
        token = hub.tokens.get(repository)
        is_hidden = token and self.headers.get("Authorization") != f"Bearer {token}"
        if is_hidden or not any(known == repository for known, _ in hub.commits):
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if (repository, revision) not in hub.commits:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = hub.commits[repository, revision]
        if name not in files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            hub.sent.append(name)
            hub.after_sending(name)
        self.answer(200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}, files[name])

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def running():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
