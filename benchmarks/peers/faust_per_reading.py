"""A conventional Faust agent, with one Faust record, one Redis list update and one torch call per reading.

The model's weights are random. The script prints "started" after the first reading and "done" after READING_COUNT.

Arguments: KAFKA_BOOTSTRAP TOPIC STATE_DIRECTORY READING_COUNT REDIS_URL
"""

import asyncio
import sys

import faust
import torch
from redis.asyncio import Redis

WINDOW_LENGTH = 30
HIDDEN_SIZE = 64
APPLIANCE_COUNT = 5


class Reading(faust.Record, serializer="json"):
    meter_id: str
    timestamp: str
    power_w: float


async def run_agent(kafka_bootstrap: str, topic: str, state_directory: str, reading_count: int, redis_url: str) -> None:
    torch.set_num_threads(1)
    lstm = torch.nn.LSTM(1, HIDDEN_SIZE)
    output_layer = torch.nn.Linear(HIDDEN_SIZE, APPLIANCE_COUNT)
    redis = Redis.from_url(redis_url)
    app = faust.App(
        f"faust-{topic}",
        broker=f"kafka://{kafka_bootstrap}",
        datadir=state_directory,
        web_enabled=False,
        topic_disable_leader=True,
    )

    @app.agent(app.topic(topic, value_type=Reading))
    async def classify_readings(readings: faust.StreamT) -> None:
        async for processed_count, reading in readings.enumerate(1):
            key = f"faust:{reading.meter_id}"
            pipeline = redis.pipeline(transaction=False)
            pipeline.rpush(key, reading.power_w)
            pipeline.ltrim(key, -WINDOW_LENGTH, -1)
            pipeline.lrange(key, 0, -1)
            _, _, stored_window = await pipeline.execute()
            window_w = [float(power_w) for power_w in stored_window]
            padded_window_w = [0.0] * (WINDOW_LENGTH - len(window_w)) + window_w
            with torch.no_grad():
                hidden_states, _ = lstm(torch.tensor(padded_window_w)[:, None])
                output_layer(hidden_states[-1]).sigmoid()
            if processed_count in (1, reading_count):
                print("started" if processed_count == 1 else "done", flush=True)

    await app.start()
    await app.wait_until_stopped()


if __name__ == "__main__":
    asyncio.run(
        run_agent(
            kafka_bootstrap=sys.argv[1],
            topic=sys.argv[2],
            state_directory=sys.argv[3],
            reading_count=int(sys.argv[4]),
            redis_url=sys.argv[5],
        )
    )
