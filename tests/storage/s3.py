"""moto's S3 on loopback, behind a layer that notes each request and can spoil it."""

import contextlib
import logging
import socket
import threading
import uuid
from typing import NamedTuple

KEY, SECRET, TOKEN = "AKIADUMMYDUMMYDUMMY0", "dummy-secret-of-the-tests", "dummy-token-of-the-tests"


class Request(NamedTuple):
    method: str
    path: str
    query: str
    range: str | None


class Server:
    def __init__(self):
        import boto3
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self._lock = create_backend_app("s3"), threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self._server.socket.listen(512)
        self.endpoint = f"http://127.0.0.1:{self._server.port}"
        self.requests, self.released = [], threading.Event()
        self.fault = lambda request: None
        """Gives None, 'throttle', 'refuse', 'drop', 'short' or 'stall'."""
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        self.client = boto3.Session(**keys).client("s3", endpoint_url=self.endpoint)

    def upload(self, folder):
        """The URL of a new bucket with the folder's files."""
        bucket = uuid.uuid4().hex
        self.client.create_bucket(Bucket=bucket)
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"s3://{bucket}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        self.requests.clear()
        return f"s3://{bucket}"

    def put(self, url, data):
        bucket, _, key = url.removeprefix("s3://").partition("/")
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, environ, start):
        request = Request(*map(environ.get, ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "HTTP_RANGE")))
        self.requests.append(request)
        fault = self.fault(request)
        if fault in ("throttle", "refuse"):
            status, code = (
                ("503 Slow Down", "SlowDown") if fault == "throttle" else ("403 No", "AccessDenied")
            )
            echo = f"{environ.get('HTTP_AUTHORIZATION')} {environ.get('HTTP_X_AMZ_SECURITY_TOKEN')}"
            start(status, [])
            yield f"<Error><Code>{code}</Code><CanonicalRequest>{echo}</CanonicalRequest></Error>".encode()
            return
        if fault == "stall":
            self.released.wait(60)
        with self._lock:
            body = b"".join(self._moto(environ, start))
        if fault == "short":
            yield body[: len(body) // 2]
        if fault in ("drop", "short"):
            with contextlib.suppress(OSError):
                environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        else:
            yield body
