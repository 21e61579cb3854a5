"""Messages to and from the engine, over the socket that is this process's standard input."""

import os
import socket
import struct

HEADER = struct.Struct(">cQ")


class Channel:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=os.dup(0))
        self._reader = self._socket.makefile("rb")
        # A function that reads its input must not take the engine's messages.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(self, tag: bytes, payload: bytes | memoryview = b"") -> None:
        self._socket.sendall(HEADER.pack(tag, len(payload)))
        if payload:
            self._socket.sendall(payload)

    def receive(self) -> tuple[bytes, bytes]:
        header = self._reader.read(HEADER.size)
        if len(header) < HEADER.size:
            os._exit(0)
        tag, length = HEADER.unpack(header)
        return tag, self._reader.read(length)
