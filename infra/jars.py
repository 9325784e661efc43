"""Download the Apache Kafka jars from Maven with `jgo`, on first use."""

import fcntl
from pathlib import Path

import jgo
from jgo.config import GlobalSettings
from jgo.maven import Artifact, PythonResolver

from ..schemas.errors import WattsiftError

# The "!" suffix stops log4j's version pins, which include an old Kafka client, from applying to Kafka's dependencies.
KAFKA_ARTIFACTS = "org.apache.kafka:kafka_2.13:4.4.0!+org.apache.logging.log4j:log4j-slf4j-impl:2.25.4!"


class _CleanupOnErrorResolver(PythonResolver):
    """Deletes the partial file of a failed or interrupted download.

    jgo downloads directly to the final path, and later treats any file at that path as complete.
    """

    def download(self, artifact: Artifact) -> Path | None:
        try:
            return super().download(artifact)
        except BaseException:
            if artifact.cached_path:
                artifact.cached_path.unlink(missing_ok=True)
            raise


def fetch_kafka_jars() -> list[Path]:
    """Return the paths of the jars on Kafka's class path, and download any uncached jar.

    A file lock serialises the calls, because jgo fails if two processes write to its cache concurrently.
    """
    try:
        cache_directory = GlobalSettings.load().cache_dir
        cache_directory.mkdir(parents=True, exist_ok=True)
        with (cache_directory / "wattsift.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            return jgo.build(KAFKA_ARTIFACTS, resolver=_CleanupOnErrorResolver()).all_jars
    except (OSError, RuntimeError) as error:
        raise WattsiftError(f"Apache Kafka could not be downloaded from its Maven repository: {error}") from error
