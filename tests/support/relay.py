"""A gRPC relay to a real etcd that can lose watch events, as some etcd releases do."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
from aetcd import rpc

from tests.support.system import free_address


class LossyRelay:
    def __init__(self, etcd):
        self.address = free_address()
        self.losing = set()  # keys whose events vanish
        self.batches, self.max_reads = [], 128  # the size of each transaction, and the limit
        self.allowance = threading.Semaphore(10**9)  # watch replies that it may still read
        # Without the probe, gRPC reads no further ahead than it is asked to.
        self._channel = grpc.insecure_channel(etcd.address, [("grpc.http2.bdp_probe", 0)])
        self._etcd = etcd
        self._server = grpc.server(ThreadPoolExecutor(32))  # a watch takes a thread
        rpc.rpc_pb2_grpc.add_KVServicer_to_server(self, self._server)
        rpc.rpc_pb2_grpc.add_WatchServicer_to_server(self, self._server)
        self._server.add_insecure_port(self.address)
        self._server.start()

    Put = DeleteRange = Compact = None

    def Txn(self, request, context):
        self.batches.append(len(request.success))
        if len(request.success) > self.max_reads:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "etcdserver: too many operations")
        return self._etcd.kv.Txn(request, wait_for_ready=True)

    def Range(self, request, _context):
        return self._etcd.kv.Range(request, wait_for_ready=True)

    def Watch(self, requests, context):
        call = rpc.WatchStub(self._channel).Watch(requests)
        context.add_callback(call.cancel)
        context.add_callback((ended := threading.Event()).set)
        with suppress(grpc.RpcError):
            for reply in call:
                kept = [event for event in reply.events if event.kv.key.decode() not in self.losing]
                yield rpc.WatchResponse(header=reply.header, created=reply.created, events=kept)
                self.allowance.acquire()
        # Like a proxy, do not let on that etcd has gone.
        ended.wait()

    def close(self):
        self.allowance.release(100)
        self._server.stop(0)
        self._channel.close()


class StrictRelay(grpc.GenericRpcHandler):
    """Refuses to renew a lease for an expired token, as etcd does from 3.4.42 and 3.5.28."""

    def __init__(self, etcd, readable_key):
        self.address, self.refusals = free_address(), 0
        self._etcd, self._probe = etcd, rpc.RangeRequest(key=readable_key)
        self._server = grpc.server(ThreadPoolExecutor(8), [self])
        self._server.add_insecure_port(self.address)
        self._server.start()

    def service(self, details):
        def relay(requests, context):
            token = [item for item in details.invocation_metadata if item.key == "token"]
            try:
                if details.method.endswith("KeepAlive"):
                    self._etcd.kv.Range(self._probe, metadata=token)
                call = self._etcd.channel.stream_stream(details.method)(requests, metadata=token)
                context.add_callback(call.cancel)
                yield from call
            except grpc.RpcError as error:
                self.refusals += "invalid auth token" in error.details()
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)

    def close(self):
        self._server.stop(0)
