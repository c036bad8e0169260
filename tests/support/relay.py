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
        self.allowance = threading.Semaphore(10**9)  # watch replies that it may still read
        # Without the probe, gRPC reads no further ahead than it is asked to.
        self._channel = grpc.insecure_channel(etcd.address, [("grpc.http2.bdp_probe", 0)])
        self._etcd = etcd
        self._server = grpc.server(ThreadPoolExecutor(8))
        rpc.rpc_pb2_grpc.add_KVServicer_to_server(self, self._server)
        rpc.rpc_pb2_grpc.add_WatchServicer_to_server(self, self._server)
        self._server.add_insecure_port(self.address)
        self._server.start()

    Put = DeleteRange = Txn = Compact = None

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
