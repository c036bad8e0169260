"""grpc.aio's ceiling: `empty_grpc.py ADDRESS` serves a handler that does nothing."""

import sys

import grpc
import uvloop


async def nothing(_request, _call):
    return b""


async def main():
    methods = {"Get": grpc.unary_unary_rpc_method_handler(nothing)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Empty", methods)])
    server.add_insecure_port(sys.argv[1])
    await server.start()
    await server.wait_for_termination()


uvloop.run(main())
