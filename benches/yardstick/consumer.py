"""What a sink replaces: a Paho client that inserts in batches, and acknowledges each once it is committed.

Usage: consumer.py PORT DATABASE_URL COUNT. It prints the seconds that COUNT messages of the stream `all` took.
"""

import json
import sys
import time
from datetime import UTC, datetime

import paho.mqtt.client as mqtt
import psycopg
from paho.mqtt.enums import CallbackAPIVersion

INSERT = """INSERT INTO readings (meter, seq, watts, volts, amps, state, at)
    SELECT * FROM unnest(%s::text[], %s::bigint[], %s::int[], %s::real[], %s::real[], %s::text[], %s::timestamptz[])"""
FIELDS = ("seq", "watts", "volts", "amps", "state")
BATCH = 1000


def main(port: int, url: str, count: int) -> None:
    pending: list[mqtt.MQTTMessage] = []
    client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id="paho", manual_ack=True)
    client.on_message = lambda _client, _data, message: pending.append(message)
    with psycopg.connect(url) as database:
        client.connect("127.0.0.1", port)
        client.subscribe("$replay/all/earliest/#", qos=1)
        start = time.monotonic()
        while count > 0:
            client.loop()
            if len(pending) >= min(BATCH, count):
                batch, pending[:] = pending[:count], []
                database.execute(INSERT, [list(column) for column in zip(*map(row, batch), strict=True)])
                database.commit()
                for message in batch:
                    client.ack(message.mid, message.qos)
                count -= len(batch)
        print(time.monotonic() - start)


def row(message: mqtt.MQTTMessage) -> tuple[object, ...]:
    payload = json.loads(message.payload)
    return (message.topic.split("/")[3], *(payload[field] for field in FIELDS), datetime.now(UTC))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
