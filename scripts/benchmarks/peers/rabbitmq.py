"""RabbitMQ with a quorum queue for each subscription, through pika."""

import os
import sys
import time

from benchmarks import rabbitmq_server
from benchmarks.pipeline import SUBJECT, TOPIC
from benchmarks.trial import NotInstalled, free_port


def start_rabbitmq(trial):
    if not rabbitmq_server.PROGRAM.exists():
        raise NotInstalled("rabbitmq-server is not installed")
    port, port_mapper = free_port(), free_port()
    trial.start(*rabbitmq_server.port_mapper_command(port_mapper), port=port_mapper)
    trial.start(*rabbitmq_server.server_command(trial.folder, port, port_mapper, free_port()), port=port)
    return f"amqp://127.0.0.1:{port}"


def pipeline(job, trial):
    """A key is the routing key."""
    url = trial.kept(_lasting_server, "LD_PRELOAD" in os.environ)
    trial.callback(_delete_queues, url, job)
    return job.rate(trial, (produce, url), (consume, url))


def _lasting_server(trial, on_slow_disk):
    """A start takes longer than a run, so runs share one server for each kind of disk."""
    return start_rabbitmq(trial)


def _delete_queues(url, job):
    import pika

    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        for name in job.subscription_names():
            connection.channel().queue_delete(name)


def produce(ready, url, job, message_id=lambda: None):
    """On pika's own event loop, since its blocking connection waits for each confirmation."""
    import pika
    from pika.adapters.select_connection import IOLoop

    loop, body, channels, closed, started = IOLoop(), os.urandom(job.body_bytes), [], [], []

    def publish(channel):
        unconfirmed, numbered = {}, enumerate(job.message_keys(), 1)

        def fill():
            while len(unconfirmed) < job.window and (message := next(numbered, None)):
                properties = pika.BasicProperties(message_id=message_id(), delivery_mode=2)
                channel.basic_publish(TOPIC, message[1] or SUBJECT, body, properties)
                unconfirmed[message[0]] = None
            if not unconfirmed:
                channel.connection.close()

        def confirmed(frame):
            if isinstance(frame.method, pika.spec.Basic.Nack):
                sys.exit("RabbitMQ refused a message")
            while frame.method.multiple and (oldest := next(iter(unconfirmed))) < frame.method.delivery_tag:
                del unconfirmed[oldest]
            del unconfirmed[frame.method.delivery_tag]
            fill()

        channel.confirm_delivery(confirmed)
        fill()

    def on_channel(channel):
        channels.append(channel)
        if len(channels) == job.publishers:
            ready()
            started.append(time.monotonic())
            for each in channels:
                publish(each)

    def on_close(connection, reason):
        closed.append(connection)
        if len(closed) == job.publishers:
            loop.stop()

    for _ in range(job.publishers):
        pika.SelectConnection(
            pika.URLParameters(url),
            on_open_callback=lambda opened: opened.channel(on_open_callback=on_channel),
            on_close_callback=on_close,
            custom_ioloop=loop,
        )
    loop.start()
    return started[0]


def consume(ready, url, job, streams=()):
    """`streams` name further queues, which keep a history that nobody reads."""
    import pika

    unfinished, every = set(job.subscription_names()), max(1, job.window // 2)
    kinds = dict.fromkeys(unfinished, "quorum") | dict.fromkeys(streams, "stream")

    def settle(channel, method, properties, body):
        if method.delivery_tag == job.count or method.delivery_tag % every == 0:
            channel.basic_ack(method.delivery_tag, multiple=True)
        if method.delivery_tag == job.count:
            unfinished.remove(method.consumer_tag)

    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channels = {queue: connection.channel() for queue in kinds}
        for queue, channel in channels.items():
            channel.exchange_declare(TOPIC, "fanout", durable=True)
            channel.queue_declare(queue, durable=True, arguments={"x-queue-type": kinds[queue]})
            channel.queue_bind(queue, TOPIC)
            channel.basic_qos(prefetch_count=2 * job.window)
            if job.count and queue in unfinished:
                channel.basic_consume(queue, settle, consumer_tag=queue)
        ready()
        while job.count and unfinished:
            connection.process_data_events(None)
        for queue in job.subscription_names():
            channels[queue].queue_declare(queue, passive=True)
        return time.monotonic()
