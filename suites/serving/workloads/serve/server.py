"""Serve inference.py on SageMaker's container contract. On the local backend, there is no image to do so."""

import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import inference

MODEL = inference.model_fn("/opt/ml/model")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200 if self.path == "/ping" else 404, "")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            result = inference.transform_fn(MODEL, body, self.headers["Content-Type"], self.headers["Accept"])
        except Exception:
            self.reply(500, traceback.format_exc())
        else:
            self.reply(200, *result)

    def reply(self, status: int, text: str, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
