"""`backend.py HOST:PORT` answers with its address. SIGUSR1 makes that a 500, SIGUSR2 mends it."""

import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

sick = threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        time.sleep(0.5 if self.path == "/slow" else 0)
        self.send_response(500 if sick.is_set() else 200)
        self.send_header("Content-Length", str(len(sys.argv[1])))
        self.end_headers()
        self.wfile.write(sys.argv[1].encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass


signal.signal(signal.SIGUSR1, lambda *_: sick.set())
signal.signal(signal.SIGUSR2, lambda *_: sick.clear())
host, port = sys.argv[1].split(":")
Server((host, int(port)), Handler).serve_forever()
