"""Runs a command in a fork of a process that has done its imports, which are most of what a short command costs."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from zspa.cli.main import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pytest",
        __name__,
        "brokers.native.domain",
        "zspa.agent.runtime.actor",
        "zspa.agent.connectors.sql.connector",
        "zspa.cli.commands.trust",
        "zspa.cli.commands.check",
        "brokers.native.server.actor",
    ]
)


def run_forked(command, *, cwd, env, input, timeout, **_):
    """As `subprocess.run`, with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("in", "out", "err")]
        for path, text in zip(paths, (input, "", ""), strict=True):
            path.write_text(text)
        process = _FORKS.Process(target=_become, args=([*map(str, command)], cwd, env, paths))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, process.exitcode, paths[1].read_text(), paths[2].read_text())


def _become(command, cwd, env, paths):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(paths):
        os.dup2(os.open(path, os.O_RDWR), descriptor)
    sys.argv, sys.stdin = command, os.fdopen(0, closefd=False)
    main(prog_name="zspa-node")
