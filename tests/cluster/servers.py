"""An HTTP server and an S3 server on loopback, which can be made to fail."""

import contextlib
import functools
import logging
import re
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
KEY_ID, SECRET = "dummy-key-id", "dummy-secret"


@contextlib.contextmanager
def serving(server):
    server.url, server.requests = f"http://{HOST}:{server.server_port}", []
    server.fault = lambda method, path: None
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


class _Files(SimpleHTTPRequestHandler):
    """The server's `fault` gives a status, "dropped", "short", or None for a true answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        server.requests.append(("GET", self.path))
        fault, wanted = server.fault("GET", self.path), self.headers["Range"]
        time.sleep(server.delay)
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault == "dropped":
            self.close_connection = True
        elif fault == "short":
            self._send(200, content := path.read_bytes(), {"Content-Length": len(content) + 9})
            self.close_connection = True
        elif wanted and server.has_ranges and path.is_file():
            size, (first, last) = path.stat().st_size, re.findall(r"(\d*)-(\d*)", wanted)[0]
            span = range(size)[slice(int(first), int(last) + 1) if first else slice(-int(last), None)]
            with path.open("rb") as file:
                file.seek(span.start)
                content = file.read(len(span))
            self._send(206, content, {"Content-Range": f"bytes {span.start}-{span.stop - 1}/{size}"})
        else:
            super().do_GET()

    def _send(self, status, content, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class _WebServer(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """A client may hang up on an answer that it does not want."""


def web_server(delay=0):
    """Of the working folder."""
    server = _WebServer((HOST, 0), functools.partial(_Files, directory=Path.cwd()))
    server.delay, server.has_ranges = delay, True
    return serving(server)


def s3_server():
    """moto's. Its `fault` gives a status, or None for a true answer."""
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto, turn = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def application(request, respond):
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        server.requests.append((method, path))
        server.signature = request.get("HTTP_AUTHORIZATION", "")
        if status := server.fault(method, path):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond(f"{status} Failed", [("Content-Length", str(len(SECRET)))])
            return [SECRET.encode()]  # as servers quote what they were sent
        with turn:
            return list(moto(request, respond))

    return serving(server := make_server(HOST, 0, application, threaded=True))


def aws_environment(server):
    """With which no client looks for credentials or a server anywhere else."""
    return {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(Path.cwd() / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(Path.cwd() / "aws-credentials"),
        "NO_PROXY": HOST,
    }
