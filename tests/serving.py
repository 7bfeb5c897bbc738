"""A real server for an app, and the little that its clients need."""

import base64
import io
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import requests
import uvicorn
from manual import blocks
from PIL import Image
from waiting import PATIENCE, wait_until

ROOT = Path(__file__).parents[1]


class Client:
    def __init__(self, url):
        self.url = url.rstrip("/")

    def get(self, path, **options):
        return self.send("GET", path, **options)

    def post(self, path, **body):
        return self.send("POST", f"/v1/{path}", json=body)

    def send(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.request(method, self.url + path, timeout=PATIENCE, **options)

    def ok(self, path, **body):
        response = self.post(path, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_for_queue(self, length):
        wait_until(lambda: self.get("/health").json()["queued"] == length)


@contextmanager
def running(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()


def text(data):
    return base64.b64encode(data).decode()


def png(image, kind="PNG"):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def pixels(answer):
    return np.stack([np.atleast_3d(Image.open(io.BytesIO(base64.b64decode(one)))) for one in answer["images"]])


def close(found, wanted):
    """Equal, up to float rounding."""
    return found.shape == wanted.shape and abs(found.astype(int) - wanted).max() <= 1


def example(containing):
    """The one block of docs/serving.md that holds this text."""
    (block,) = (block for block in blocks("docs/serving.md") if containing in block)
    return block
