"""`grpc_caller.py PORT TARGET` makes one gRPC call to TARGET for each HTTP request on PORT."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

call = grpc.insecure_channel(sys.argv[2]).unary_unary("/test.Backend/Name")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            status, body = 200, call(b"", timeout=20)
        except grpc.RpcError as error:
            status, body = 503, error.details().encode()
            print(error.details(), flush=True)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 2000
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
