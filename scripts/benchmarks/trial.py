"""One run of one contender: a scratch folder and processes, all gone when it ends."""

import asyncio
import atexit
import inspect
import multiprocessing
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path

_SPAWN = multiprocessing.get_context("spawn")
_START_SECONDS = 120
_DESCRIPTORS = 10_240
"""Enough for hundreds of nodes in one process."""

_kept = {}


class NotInstalled(Exception):
    """A peer cannot run here. Its row goes on without it."""


class Trial(ExitStack):
    def __init__(self, scale, parent_folder=None):
        super().__init__()
        self._scale = scale
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="zspa-bench-", dir=parent_folder)))

    def scaled(self, size):
        """A size of the job, as --scale changes it."""
        return max(1, round(size * self._scale))

    def apart(self):
        """A trial within this one, for one of several sizes. It scales nothing."""
        return Trial(1, self.folder)

    def kept(self, make, *arguments, anew=False):
        """What `make(trial, *arguments)` has set up, once for all runs and rows, in a trial that lasts to the end."""
        key = make, *arguments
        if anew and key in _kept:
            _kept.pop(key)[0].close()
        if key not in _kept:
            lasting = Trial(self._scale, self.folder.parent)
            atexit.register(lasting.close)
            _kept[key] = lasting, make(lasting, *arguments)
        return _kept[key][1]

    def start(self, program, *arguments, port=None):
        """Start a server in the scratch folder and, with `port`, wait until it listens."""
        if not (path := shutil.which(program) or shutil.which(program, path="/usr/sbin")):
            raise NotInstalled(f"{program} is not installed")
        log = self.folder / f"{Path(program).name}.log"
        with log.open("ab") as output:
            process = subprocess.Popen([path, *map(str, arguments)], cwd=self.folder, stdout=output, stderr=output)
        self.callback(process.wait)
        self.callback(process.terminate)
        deadline = time.monotonic() + _START_SECONDS
        while port and not listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{program} did not start:\n{log.read_text()}")
            time.sleep(0.005)
        return process

    def together(self, *jobs):
        """Run each `(function, *arguments)` in a process of its own, and return their results.

        Functions may be async. Each gets `ready` as its first argument, and calls it once it is set up: the call
        returns when all have made it. `time.monotonic()` reads the same clock in all of them.
        """
        barrier = _SPAWN.Barrier(len(jobs), timeout=_START_SECONDS)
        pipes = []
        for function, *arguments in jobs:
            ours, theirs = _SPAWN.Pipe(duplex=False)
            process = _SPAWN.Process(target=_work, args=(theirs, barrier, function, arguments))
            process.start()
            theirs.close()
            self.callback(process.join)
            self.callback(process.kill)
            pipes.append(ours)
        results = {}
        while waiting := [pipe for pipe in pipes if pipe not in results]:
            try:
                results |= {pipe: pipe.recv() for pipe in wait(waiting)}
            except EOFError:
                raise RuntimeError("a process of the benchmark failed; its traceback is above") from None
        return [results[pipe] for pipe in pipes]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _work(pipe, barrier, function, arguments):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(_DESCRIPTORS, most), most))
    result = function(barrier.wait, *arguments)
    pipe.send(asyncio.run(result) if inspect.iscoroutine(result) else result)
