"""Real Kafka and Redis servers: in containers if a Docker engine is available, and from `local_stack` otherwise."""

from contextlib import ExitStack

import docker
import pytest

from tests.integration.deployment import Deployment
from wattsift.infra.local import local_stack


def is_docker_available():
    try:
        return docker.from_env().ping()
    except docker.errors.DockerException:
        return False


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Yield the Kafka bootstrap address and the Redis URL."""
    if not is_docker_available():
        with local_stack(tmp_path_factory.mktemp("servers")) as stack:
            yield stack.kafka_bootstrap, stack.redis_url
        return
    from testcontainers.kafka import KafkaContainer
    from testcontainers.redis import RedisContainer

    with KafkaContainer().with_kraft() as kafka, RedisContainer("redis:7") as redis:
        redis_url = f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}/0"
        yield kafka.get_bootstrap_server(), redis_url


@pytest.fixture
def deployment(servers, tmp_path):
    """Yield a `Deployment` with new topics and no worker. Its workers are killed after the test."""
    kafka_bootstrap, redis_url = servers
    with ExitStack() as cleanup:
        yield Deployment(tmp_path, cleanup, kafka_bootstrap=kafka_bootstrap, redis_url=redis_url)
