"""A fork server: it imports the libraries once, and forks each worker from that state. This is safe only on Linux.

The fork server of `multiprocessing` would run the user's script again in every worker.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable

from stackyard.engine import worker

_MAX_MESSAGE_BYTES = 32


class ForkServer:
    def __init__(self, launch_module: Callable[..., subprocess.Popen[bytes]]) -> None:
        self.socket, server_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with server_socket:
            self.process = launch_module("stackyard.engine.forks", stdin=server_socket, stdout=subprocess.DEVNULL)

    def close(self) -> None:
        self.socket.close()
        self.process.kill()
        self.process.wait()


class ForkedProcess:
    """A worker forked by `server`, with the part of the `Popen` interface that the engine uses."""

    def __init__(self, server: ForkServer) -> None:
        self._socket, self._name, self._exit_code = server.socket, str(id(self)).encode(), b""
        (request_reader, request_writer), (reply_reader, reply_writer) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(request_writer, "wb"), os.fdopen(reply_reader, "rb")
        with contextlib.suppress(OSError):  # If the server is gone, the pipes close, as when a worker dies.
            socket.send_fds(self._socket, [self._name], [request_reader, reply_writer])
        os.close(request_reader)
        os.close(reply_writer)

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.send(self._name)
            self._exit_code = self._socket.recv(_MAX_MESSAGE_BYTES)

    def wait(self) -> int:
        return int(self._exit_code or -signal.SIGKILL)


def main(scratch_directory: str, *preloaded_modules: str) -> None:
    """Serve the socket on stdin. A name with two pipes starts a worker, and a name alone kills that worker."""
    worker.prepare_process(preloaded_modules)
    control_socket, process_ids = socket.socket(fileno=0), dict[bytes, int]()
    while True:
        name, pipes, *_ = socket.recv_fds(control_socket, _MAX_MESSAGE_BYTES, 2)
        if not name:
            os._exit(0)
        if not pipes:
            os.kill(process_ids[name], signal.SIGKILL)
            control_socket.send(str(os.waitstatus_to_exitcode(os.waitpid(process_ids.pop(name), 0)[1])).encode())
        elif process_id := os.fork():
            process_ids[name] = process_id
            for pipe in pipes:
                os.close(pipe)
        else:
            worker.run_jobs(scratch_directory, *pipes)


if __name__ == "__main__":
    main(*sys.argv[1:])
