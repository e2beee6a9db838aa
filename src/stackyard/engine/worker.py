"""A worker process: it runs the jobs that arrive on a pipe, until its parent exits."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from stackyard.engine.jobs import execute_job, preload_modules
from stackyard.engine.scratch import ScratchCache

type Request = tuple[str, str, int, bytes]  # a job's key, function, thread count and pickled argument


def _read_requests(pipe: BinaryIO, requests: queue.SimpleQueue[Request]) -> None:
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)  # The pipe closes however the parent exits, so this also stops a running fit.


def prepare_process(modules: Iterable[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    os.dup2(2, 1)  # Whatever a library prints goes to the log.
    gc.disable()  # The objects that imports create are never garbage.
    preload_modules(modules)
    gc.freeze()
    gc.enable()


def run_jobs(scratch_directory: str, request_descriptor: int, reply_descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(os.fdopen(request_descriptor, "rb"), requests), daemon=True).start()
    scratch, replies = ScratchCache(Path(scratch_directory)), os.fdopen(reply_descriptor, "wb")
    while True:
        key, function, thread_count, argument = requests.get()
        pickle.dump(execute_job(key, function, scratch, scratch.get, thread_count, pickle.loads(argument)), replies)
        replies.flush()


if __name__ == "__main__":
    descriptors = os.dup(0), os.dup(1)
    prepare_process(sys.argv[2:])
    run_jobs(sys.argv[1], *descriptors)
