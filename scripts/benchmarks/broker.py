"""Our broker as users run it: `zspa-node run`, with CURVE and fsync, which cannot be turned off."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.trial import free_port, listens

ZSPA_NODE = Path(sys.executable).with_name("zspa-node")


class Broker:
    def __init__(self, trial, max_size="1GB"):
        self._trial = trial
        self._port = free_port()
        (trial.folder / "zspa.toml").write_text(
            f'[broker.bench]\nlisten = "tcp://127.0.0.1:{self._port}"\n'
            f'[broker.bench.topics."*"]\nmax_size = "{max_size}"\n'
        )
        self.start()

    def start(self):
        self._launcher = self._trial.start(ZSPA_NODE, "-c", "zspa.toml", "run", port=self._port)
        (self.process,) = psutil.Process(self._launcher.pid).children()

    def kill(self):
        self._launcher.kill()
        self.process.kill()
        self._launcher.wait()
        while listens(self._port):
            time.sleep(0.005)

    def invite(self, name, *, manager=False):
        """A folder for a new member's node, and its invitation to every topic."""
        rights = ["--publish", "*", "--subscribe", "*", *(["--manage", "*"] if manager else [])]
        return self._trial.folder / name, zspa_node(self._trial.folder, "invite", name, *rights)


def zspa_node(folder, *words):
    """What a command prints for the file in that folder."""
    done = subprocess.run([ZSPA_NODE, "-c", "zspa.toml", *words], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout.strip()


def resident_megabytes(process):
    return process.memory_info().rss / 1e6


@contextmanager
def memory_samples(process):
    """A list that fills with the process's resident megabytes while the block runs."""
    samples = [resident_megabytes(process)]
    done = threading.Event()

    def sample():
        while not done.wait(0.05):
            samples.append(resident_megabytes(process))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()
        samples.append(resident_megabytes(process))
