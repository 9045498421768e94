"""A child process that serves HTTP on loopback: llama-server, or ollama's own runner."""

import contextlib
import http.client
import json
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from bigdl_cpp.ollama.bridge.protocol import TOO_LONG, Refusal
from bigdl_cpp.process.children import Child

# Ties a connection to the life of the request that it serves.
Tie = Callable[[socket.socket], AbstractContextManager[object]]
LOST = (OSError, http.client.HTTPException)


@dataclass(frozen=True)
class Peer:
    process: Child
    port: int
    headers: Mapping[str, str]

    @contextlib.contextmanager
    def post(
        self, path: str, body: object, tie: Tie = contextlib.nullcontext, method: str = "POST"
    ) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.connect()
            with tie(connection.sock):
                data = None if body is None else json.dumps(body).encode()
                connection.request(method, path, data, dict(self.headers))
                with connection.getresponse() as response:
                    if response.status != http.HTTPStatus.OK:
                        raise refusal(response.status, response.read().decode(errors="replace"))
                    yield response

    def ask(
        self, path: str, body: object, tie: Tie = contextlib.nullcontext, method: str = "POST"
    ) -> Any:
        with self.post(path, body, tie, method) as response:
            return json.loads(response.read())

    def returncode(self) -> int | None:
        """None only while it can answer.

        poll() also gives None while the kernel frees a model, and while another thread polls.
        """
        is_alive = self.process.poll() is None and _has_memory(self.process.pid)
        return None if is_alive else self.process.wait()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()


def _has_memory(pid: int) -> bool:
    """Linux reports no pages from the moment that the main thread exits."""
    try:
        with open(f"/proc/{pid}/statm", "rb") as pages:
            return not pages.read().startswith(b"0 ")
    except (FileNotFoundError, ProcessLookupError):
        return False


def lines(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """Several times cheaper than the response's own iterator, which matters at every token."""
    rest = b""
    while data := response.read1():
        *whole, rest = (rest + data).split(b"\n")
        yield from filter(None, whole)


def refusal(status: int, text: str) -> Refusal:
    """llama-server's errors are JSON; those of ollama's runner are plain."""
    try:
        error = json.loads(text)["error"]
        if error["type"] == "exceed_context_size_error":
            return Refusal(http.HTTPStatus.BAD_REQUEST, TOO_LONG)
        return Refusal(error["code"], error["message"])
    except (ValueError, LookupError, TypeError):
        return Refusal(status, text.strip())
