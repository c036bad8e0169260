"""A sample HTTP service: `python -m discoverd.demo.service HOST:PORT TEXT` answers with TEXT."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from discoverd.util import address


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # one segment per reply, so Nagle's algorithm never delays it

    def do_GET(self) -> None:
        body = f"{sys.argv[2]}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    _Server(address.parse(sys.argv[1]), _Handler).serve_forever()
