"""A TCP proxy that can cut its connections, or swallow their traffic."""

import socket
import threading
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
        self._banned = None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._refusing = True
        self._drop_all()

    def black_hole(self):
        """Connections stay open, and nothing moves."""
        self._flowing.clear()

    def ban(self, marker):
        """Cut the connections that send these bytes."""
        self._banned = marker
        self._drop_all()

    def heal(self):
        self._refusing, self._banned = False, None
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
                back = threading.Thread(target=self._pump, args=[server, client], daemon=True)
                back.start()
                self._pump(client, server, inbound=True)
                back.join()
            self._sockets -= {client, server}

    def _pump(self, source, sink, inbound=False):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._flowing.wait()
                if inbound and self._banned and self._banned in data:
                    break
                sink.sendall(data)
        self._flowing.wait()
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
