"""A Quix Streams application with one state update per reading, no model and no changelog.

The script prints "started" after the first reading and "done" after READING_COUNT.

Arguments: KAFKA_BOOTSTRAP TOPIC STATE_DIRECTORY READING_COUNT
"""

import sys

from quixstreams import Application, State


def run_application(kafka_bootstrap: str, topic: str, state_directory: str, reading_count: int) -> None:
    processed_count = 0

    def store_power(reading: dict[str, object], state: State) -> None:
        nonlocal processed_count
        state.set("power_w", reading["power_w"])
        processed_count += 1
        if processed_count in (1, reading_count):
            print("started" if processed_count == 1 else "done", flush=True)

    app = Application(
        broker_address=kafka_bootstrap,
        consumer_group=f"quix-{topic}",
        auto_offset_reset="earliest",
        use_changelog_topics=False,
        state_dir=state_directory,
        loglevel="WARNING",
    )
    app.dataframe(app.topic(topic, value_deserializer="json")).update(store_power, stateful=True)
    app.run()


if __name__ == "__main__":
    run_application(
        kafka_bootstrap=sys.argv[1], topic=sys.argv[2], state_directory=sys.argv[3], reading_count=int(sys.argv[4])
    )
