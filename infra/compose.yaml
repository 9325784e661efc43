# One Kafka broker, Redis and one worker, with ports on loopback only: docker compose -f infra/compose.yaml up
name: wattsift

x-wattsift: &wattsift
  image: wattsift:0.1.0
  pull_policy: build
  build: {context: .., dockerfile: infra/Dockerfile}
  environment:
    WATTSIFT_KAFKA_BOOTSTRAP: kafka:19092
    WATTSIFT_REDIS_URL: redis://redis:6379/0

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]

  topics:
    <<: *wattsift
    command: [topics, create]
    healthcheck: {disable: true}
    depends_on:
      kafka: {condition: service_healthy}

  worker:
    <<: *wattsift
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      redis: {condition: service_started}
      topics: {condition: service_completed_successfully}

volumes:
  kafka:
