"""Two agents and a broker as users run them, sealed."""

import json
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.broker import ZSPA_NODE, resident_megabytes
from benchmarks.customers import Customers

ROWS_IN_TABLE = 1_000_000
SOURCE, TARGET = "sqlite:///source.db", "sqlite:///target.db"


def agent(name, solution, *blocks):
    peer = "target" if name == "source" else "source"
    head = f'[agent.{name}]\nsolution = "{solution}"\ntrust = ["{peer}"]\n'
    return head + "".join(block.replace("NAME", name) for block in blocks)


def publish(fields, settings=""):
    head = '[[agent.NAME.publish]]\nobject = "Customer"\ntable = "customers"\ntopic = "customers"'
    return f"{head}\nfields = {json.dumps(fields)}\n{settings}\n"


def receive(columns, settings=""):
    copies = ", ".join(f'{column} = "{column}"' for column in columns)
    return f'[[agent.NAME.receive]]\ntopic = "customers"\ntable = "customers"\nmap = {{ {copies} }}\n{settings}\n'


class Site:
    def __init__(self, folder, customers, *agents):
        self.file, self.customers = folder / "zspa.toml", customers
        self.file.write_text('[broker.bench.topics."*"]\nmax_size = "20GB"\n' + "".join(agents))
        self.most_megabytes = Counter()
        self.seconds = []
        """Of each run, from starting `zspa-node run --once` to its end."""

    def run_once(self):
        log, started = self.file.with_name("log"), time.monotonic()
        command = [ZSPA_NODE, "-c", self.file, "run", "--once"]
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as launcher:
            waiting = threading.Thread(target=launcher.wait)
            waiting.start()
            while waiting.is_alive():
                self._note_memory()
                waiting.join(0.1)
        self.seconds.append(time.monotonic() - started)
        if launcher.returncode:
            raise RuntimeError(log.read_text())
        return self

    def verified(self):
        self.customers.verify()
        return self

    def _note_memory(self):
        for name in "source", "target":
            with suppress(OSError, ValueError, psutil.Error):
                self.most_megabytes |= {name: resident_megabytes(agent_process(self.file.parent, name))}


def agent_process(folder, name):
    return psutil.Process(int((folder / "state" / name / "lock").read_text()))


def new_customers(folder, rows, columns=5):
    folder.mkdir(exist_ok=True)
    customers = Customers(folder, rows, columns)
    customers.make_target()
    return customers


def copy(folder, customers, source=SOURCE, target=TARGET, capture="compare"):
    """A site that has copied the customers from one solution to another."""
    folder.mkdir(exist_ok=True)
    sender = agent("source", source, publish(customers.fields, f'capture = "{capture}"'))
    return Site(folder, customers, sender, agent("target", target, receive(["id", *customers.fields]))).run_once()


def loaded_site(trial, rows):
    """A site after its first load from SQLite to SQLite. Rows share it through `Trial.kept`."""
    return copy(trial.folder, new_customers(trial.folder, rows)).verified()
