"""A folder as a bucket on loopback, which answers each request late. It knows what reading needs of S3."""

import contextlib
import multiprocessing
import socket
import time
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

_PROCESSES = 4  # one Python process could not keep up with the reader
_PAGE = 1000
_MODIFIED = ("2020-01-01T00:00:00Z", "Wed, 01 Jan 2020 00:00:00 GMT")


@contextlib.contextmanager
def serving(top: Path, delay_s: float) -> Iterator[str]:
    """Each folder in `top` is a bucket. Gives the endpoint."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        servers = [
            multiprocessing.Process(target=_serve, args=(listener, top, delay_s), daemon=True)
            for _ in range(_PROCESSES)
        ]
        for server in servers:
            server.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            for server in servers:
                server.kill()
                server.join()


def _serve(listener: socket.socket, top: Path, delay_s: float) -> None:
    while True:
        Thread(target=partial(_Handler, top, delay_s, *listener.accept(), None), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, top: Path, delay_s: float, *arguments: Any) -> None:
        self._top, self._delay_s = top, delay_s
        with contextlib.suppress(ConnectionError), arguments[0]:
            super().__init__(*arguments)

    def do_GET(self) -> None:
        time.sleep(self._delay_s)
        url = urlsplit(self.path)
        path = self._top / url.path.lstrip("/")
        if url.query:
            page = _listing(path, dict(parse_qsl(url.query))).encode()
            self._head(200, len(page))
            self.wfile.write(page)
        elif ".." in path.parts or not path.is_file():
            self._head(404, 0)
        else:
            self._send(path)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass

    def _send(self, path: Path) -> None:
        size, wanted = path.stat().st_size, self.headers["Range"]
        first, last = map(int, wanted.removeprefix("bytes=").split("-")) if wanted else (0, size - 1)
        self._head(206 if wanted else 200, last + 1 - first, f"bytes {first}-{last}/{size}")
        if self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, first, last + 1 - first)

    def _head(self, status: int, length: int, part: str = "") -> None:
        self.send_response_only(status)
        fields = {"Content-Length": str(length), "ETag": '"1"', "Last-Modified": _MODIFIED[1]}
        for name, value in (fields | ({"Content-Range": part} if status == 206 else {})).items():
            self.send_header(name, value)
        self.end_headers()


def _listing(bucket: Path, query: dict[str, str]) -> str:
    prefix, first = query.get("prefix", ""), int(query.get("continuation-token", 0))
    paths = sorted((bucket / prefix).glob("*" if "delimiter" in query else "**/*.*"))
    parts = [
        f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>"
        if path.is_dir()
        else f"<Contents><Key>{key}</Key><Size>{path.stat().st_size}</Size><ETag>1</ETag>"
        f"<LastModified>{_MODIFIED[0]}</LastModified></Contents>"
        for path in paths[first : first + _PAGE]
        for key in [path.relative_to(bucket).as_posix()]
    ]
    if first + _PAGE < len(paths):
        parts.append(f"<NextContinuationToken>{first + _PAGE}</NextContinuationToken>")
    return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"
