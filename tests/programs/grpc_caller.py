"""`grpc_caller.py PORT TARGET` makes one gRPC call to TARGET for each HTTP request on PORT.

For `/tally/N` it makes N, and says how often each answer came.
"""

import json
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

call = grpc.insecure_channel(sys.argv[2]).unary_unary("/test.Backend/Name")


def ask():
    try:
        return 200, call(b"", timeout=150)
    except grpc.RpcError as error:
        print(error.details(), flush=True)
        return 503, error.details().encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if calls := self.path.partition("/tally/")[2]:
            tally = Counter(ask()[1].decode() for _ in range(int(calls)))
            status, body = 200, json.dumps(tally).encode()
        else:
            status, body = ask()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 2000
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
