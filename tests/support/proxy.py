"""A TCP proxy that can cut its connections, swallow their traffic, or slow the replies down."""

import queue
import socket
import threading
import time
from contextlib import suppress

from tests.support.system import free_port


class Proxy:
    def __init__(self, target):
        self.target = target
        self.address = f"127.0.0.1:{(port := free_port())}"
        self._listener = socket.create_server(("127.0.0.1", port))
        self._sockets = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._refusing = False
        self._banned = self._bits_a_second = None
        self._delay = 0
        self._wire = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def refuse_new(self):
        self._refusing = True

    def cut(self):
        self.refuse_new()
        self._drop_all()

    def reset(self):
        self._drop_all()

    def delay(self, seconds):
        self._delay = seconds

    def narrow(self, bits_a_second):
        """For all connections together, and with as long a queue as the sockets hold."""
        self._bits_a_second = bits_a_second

    def black_hole(self):
        """Connections stay open, and nothing moves."""
        self._flowing.clear()

    def ban(self, marker):
        """Cut the connections that send these bytes."""
        self._banned = marker
        self._drop_all()

    def heal(self):
        self._refusing, self._banned = False, None
        self._delay, self._bits_a_second = 0, None
        self._flowing.set()

    def close(self):
        self._sockets.add(self._listener)
        self.cut()
        self._flowing.set()
        self._listener.close()

    def _drop_all(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        host, _, port = self.target.rpartition(":")
        with suppress(OSError), client, socket.create_connection((host, int(port))) as server:
            self._sockets |= {client, server}
            if not self._refusing:
                back = threading.Thread(target=self._pump_back, args=[server, client], daemon=True)
                back.start()
                self._pump(iter(lambda: client.recv(65536), b""), client, server, self._allowed)
                back.join()
            self._sockets -= {client, server}

    def _pump_back(self, server, client):
        arrivals = queue.Queue(64)

        def read():
            with suppress(OSError):
                while data := server.recv(16384 if self._bits_a_second else 65536):
                    arrivals.put((time.monotonic() + self._delay, data))
            arrivals.put(None)

        def departures():
            for due, data in iter(arrivals.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if rate := self._bits_a_second:
                    with self._wire:
                        time.sleep(8 * len(data) / rate)
                yield data

        (reader := threading.Thread(target=read, daemon=True)).start()
        self._pump(departures(), server, client)
        while reader.is_alive():  # it may be waiting for room
            with suppress(queue.Empty):
                arrivals.get(timeout=0.01)

    def _allowed(self, data):
        return not (self._banned and self._banned in data)

    def _pump(self, chunks, source, sink, allowed=bool):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for data in chunks:
                self._flowing.wait()
                if not allowed(data):
                    break
                sink.sendall(data)
        self._flowing.wait()
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
