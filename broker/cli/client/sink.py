"""Writing messages to standard output, and knowing which of them have arrived."""

import fcntl
import json
import os
import select
import stat
import sys
import termios
import time
from array import array
from base64 import b64decode
from contextlib import suppress
from typing import Final

import click

from leveret.broker.cli.client.output import View, printable
from leveret.raft.storage.files import flush

RECHECK_SECONDS: Final = 0.001

null_option: Final = click.option("-0", "--null", is_flag=True, help="End each body with a zero byte, not a newline.")


class Sink:
    """A terminal gets text that it will not obey. Anything else gets the bytes exactly."""

    def __init__(self, as_json: bool, null: bool) -> None:
        self._as_json = as_json
        self._is_terminal = sys.stdout.isatty()
        self._ending = b"\0" if null and not self._is_terminal else b"\n"

    def write(self, message: View) -> None:
        data = memoryview(self._render(message) + self._ending)
        while data:  # Unbuffered, as under PYTHONUNBUFFERED, a write may take only a part.
            data = data[sys.stdout.buffer.write(data) :]

    def flush(self) -> None:
        sys.stdout.buffer.flush()

    def _render(self, message: View) -> bytes:
        if self._as_json:
            return json.dumps(message).encode()
        payload: str = message["payload"]
        body = payload.encode() if message["payload_encoding"] == "string" else b64decode(payload)
        return printable(body.decode(errors="backslashreplace"), keep="\n\t").encode() if self._is_terminal else body


class CarefulSink(Sink):
    """Counts a message as `safe` once a pipe's reader has read it, or a file has it on disk.

    A reader such as `head` throws away whatever else it finds in the pipe, so a pipe holds one message at a time.
    """

    def __init__(self, as_json: bool, null: bool) -> None:
        super().__init__(as_json, null)
        self.safe = self._written = 0
        self._descriptor, mode = -1, 0
        with suppress(OSError):  # It may be no file at all.
            self._descriptor = sys.stdout.fileno()
            mode = os.fstat(self._descriptor).st_mode
        self.is_file, self._is_pipe = stat.S_ISREG(mode), stat.S_ISFIFO(mode) and sys.platform == "linux"
        self._poll = select.poll()
        if self._is_pipe:
            self._poll.register(self._descriptor, select.POLLOUT)
            with suppress(OSError):  # A pipe of one page is writable only when empty, so `poll` waits for just that.
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, 1)

    def write(self, message: View) -> None:
        super().write(message)
        self.flush()
        if self._is_pipe:
            self._await_reader()
        self._written += 1
        if not self.is_file:
            self.safe = self._written

    def secure(self) -> None:
        """After a failure it does nothing: a second fsync would succeed whatever became of the data."""
        if self.is_file and self.safe < self._written:
            written, self._written = self._written, self.safe
            flush(self._descriptor)
            self.safe = self._written = written

    def _await_reader(self) -> None:
        unread = array("i", [0])
        while True:
            [(_, events)] = self._poll.poll()
            fcntl.ioctl(self._descriptor, termios.FIONREAD, unread)
            if not unread[0]:
                return
            if events & select.POLLERR:
                raise BrokenPipeError
            time.sleep(RECHECK_SECONDS)
