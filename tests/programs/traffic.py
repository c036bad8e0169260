"""Real backends, and continuous load through a balancer."""

import asyncio
import threading
import time

import grpc
from aiohttp import web

from discoverd.util.address import join
from tests.support.system import free_port, settles, until


def reaches(balancer, *addresses):
    settles(lambda: balancer.reached(20 + 4 * len(addresses)), set(addresses), 60)


class Backends:
    """HTTP or gRPC servers on one event loop. Each answers with its own address."""

    def __init__(self, speaks_grpc):
        self._start = self._start_grpc if speaks_grpc else self._start_http
        self.sick = set()  # the addresses that answer with an error
        self._barrier = asyncio.Barrier(1)
        self._stoppers = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def start(self, host="127.0.0.1", port=None):
        port = port or free_port()
        self._stoppers[join(host, port)] = self._run(self._start(host, port))
        return join(host, port)

    def gather(self, calls):
        """Answer none until that many are open."""
        self._barrier = asyncio.Barrier(calls)

    def stop(self, address):
        self._run(self._stoppers.pop(address)())

    def close(self):
        for address in list(self._stoppers):
            self.stop(address)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start_http(self, host, port):
        async def answer(_request):
            await self._barrier.wait()
            status = 500 if join(host, port) in self.sick else 200
            return web.Response(text=join(host, port), status=status)

        runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, host, port, backlog=2000).start()
        return runner.cleanup

    async def _start_grpc(self, host, port):
        async def answer(_request, call):
            await self._barrier.wait()
            if join(host, port) in self.sick:
                await call.abort(grpc.StatusCode.INTERNAL)
            return join(host, port).encode()

        methods = {"Name": grpc.unary_unary_rpc_method_handler(answer)}
        handler = grpc.method_handlers_generic_handler("test.Backend", methods)
        server = grpc.aio.server(
            handlers=[handler], options=[("grpc.server.max_pending_requests", 5000)]
        )
        server.add_insecure_port(join(host, port))
        await server.start()
        return lambda: server.stop(0)


class Load:
    """Two clients that ask until the block ends, for 150 s and 100,000 requests each at most."""

    def __init__(self, balancer, first=100, pause=0.002):
        self._first, self._pause = first, pause
        self.answers = []
        self.failures = []
        self._balancer = balancer
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._ask) for _ in range(2)]

    def more(self, requests=100):
        wanted = len(self.answers) + requests
        until(lambda: self.failures or len(self.answers) >= wanted)

    def _ask(self):
        deadline = time.monotonic() + 150
        for _ in range(100_000):
            if self._done.wait(self._pause) or time.monotonic() > deadline:
                return
            try:
                answer = self._balancer.request()
            except Exception as error:
                self.failures.append(error)
            else:
                self.answers.append(answer) if answer else self.failures.append("an error status")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.more(self._first)
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
