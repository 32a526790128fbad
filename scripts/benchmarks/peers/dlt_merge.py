"""dlt's `sql_table` with merge. Its start and imports are not timed, though ours are.

Its default backend makes a dict of each row. With "pyarrow" it reads columns, and skips most of its normalizing.
"""

import os
import time
import warnings
from importlib.util import find_spec

from benchmarks.trial import NotInstalled


def load_seconds(trial, customers, backend):
    for package in "dlt", backend:
        if not find_spec(package):
            raise NotInstalled(f"{package} is not installed")
    [seconds] = trial.together((_load, customers.source.parent, customers.source, customers.target, backend))
    customers.verify()
    return seconds


def _load(ready, folder, source, target, backend):
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(folder / "dlt")}
    os.environ["RUNTIME__LOG_LEVEL"] = "ERROR"
    import dlt
    from dlt.sources.sql_database import sql_table

    warnings.simplefilter("ignore")
    started = time.monotonic()
    # Without keys in its tables, its merge takes time in the square of their size.
    destination = dlt.destinations.sqlalchemy(f"sqlite:///{target}", create_primary_keys=True)
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name="main")
    customers = sql_table(f"sqlite:///{source}", "customers", backend=backend)
    pipeline.run(customers, write_disposition="merge", primary_key="id")
    return time.monotonic() - started
