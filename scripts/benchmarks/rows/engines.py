"""The pipeline through each adapter, against the engine's own client; and over a bridge, against no bridge."""

from functools import partial

from benchmarks.broker import ZSPA_NODE, zspa_node
from benchmarks.peers import engine_clients, jetstream
from benchmarks.pipeline import TOPIC, Pipeline
from benchmarks.row import Figure, Row
from benchmarks.rows import pipeline
from benchmarks.trial import free_port


def through_adapter(start_engine, job, trial):
    url = start_engine(trial)
    return job.rate(
        trial, (pipeline.produce, None, f"{url}?member=shop"), (pipeline.consume, None, f"{url}?member=billing")
    )


def over_bridge(job, trial):
    ports = {"near": free_port(), "far": free_port()}
    brokers = "".join(f'[broker.{name}]\nlisten = "tcp://127.0.0.1:{port}"\n' for name, port in ports.items())
    (trial.folder / "zspa.toml").write_text(
        f'{brokers}[bridge.uplink]\nfrom = "near"\nto = "far"\ntopics = ["{TOPIC}"]'
    )
    trial.start(ZSPA_NODE, "-c", "zspa.toml", "run", port=ports["far"])

    def member(name, domain, right):
        return trial.folder / name, zspa_node(trial.folder, "invite", name, "--domain", domain, right, TOPIC)

    shop, billing = member("shop", "near", "--publish"), member("billing", "far", "--subscribe")
    return job.rate(trial, (pipeline.produce, *shop), (pipeline.consume, *billing))


NATS_JOB, RABBITMQ_JOB = Pipeline(count=75_000), Pipeline(count=30_000)
ROWS = [
    Row(
        "jetstream",
        "The pipeline through the JetStream adapter",
        [Figure("throughput", "msg/s", ratio=0.8)],
        partial(through_adapter, jetstream.start_nats, NATS_JOB),
        {"nats-py": partial(engine_clients.nats_pipeline, NATS_JOB)},
    ),
    Row(
        "rabbitmq",
        "The pipeline through the RabbitMQ adapter",
        [Figure("throughput", "msg/s", ratio=0.8)],
        partial(through_adapter, engine_clients.start_rabbitmq, RABBITMQ_JOB),
        {"pika": partial(engine_clients.pika_pipeline, RABBITMQ_JOB)},
    ),
    Row(
        "bridge",
        "The pipeline over a bridge between two of our brokers",
        [Figure("throughput", "msg/s", ratio=0.5)],
        partial(over_bridge, pipeline.JOB),
        {"One broker": partial(pipeline.ours, pipeline.JOB)},
    ),
]
