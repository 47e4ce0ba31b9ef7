"""An HTTP proxy in front of `relgate serve`, through which a test can lose, change or make up any reply."""

import contextlib
import http.client
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

LOST = object()  # A rule returns this to close the connection without a reply.


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


def answer(**fields):
    return Reply(json.dumps(fields).encode())


def refusal(code, message="", status=400):
    return Reply(json.dumps({"__type": code, "message": message}).encode(), status)


class Call:
    """A request. `operation` and `parameters` are those of a service that speaks JSON."""

    def __init__(self, handler, backend):
        self._handler, self._backend = handler, backend
        self.method, self.path = handler.command, handler.path
        self._body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        self.operation = handler.headers.get("X-Amz-Target", "").partition(".")[2]
        self.parameters = json.loads(self._body) if self.operation else {}

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection(self._backend)) as connection:
            headers = {name: value for name, value in self._handler.headers.items() if name != "Expect"}
            connection.request(self.method, self.path, self._body, headers)
            response = connection.getresponse()
            return Reply(response.read(), response.status, dict(response.getheaders()))


class Proxy:
    """Gives each call to `rule`, and forwards those for which that returns None."""

    def __init__(self, endpoint, rule):
        self.calls = calls = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle_call(self):
                self.close_connection = True
                calls.append(call := Call(self, urlsplit(endpoint).netloc))
                reply = rule(call) or call.forward()
                if reply is LOST:
                    self.connection.shutdown(socket.SHUT_RDWR)
                    return
                self.send_response_only(reply.status)
                headers = {"Date": self.date_time_string(), "Content-Length": len(reply.body)} | reply.headers
                for name, value in (headers | {"Connection": "close"}).items():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

            do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_call

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def requests(self, operation):
        return [call.parameters for call in self.calls if call.operation == operation]

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
