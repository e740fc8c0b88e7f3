# The whole stack on one machine. Only the API is published, on loopback.
#
#   export TALLYD_HTTP__ADMIN_TOKEN=$(openssl rand -hex 16)
#   export TALLYD_HTTP__INGEST_TOKEN=$(openssl rand -hex 16)   # opens POST /api/v1/events and /v1/traces
#   docker compose -f docker/compose.yaml up --build --wait
name: tallyd

x-tallyd: &tallyd
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    TALLYD_KAFKA__BROKERS: kafka:9092
    TALLYD_REDIS__URL: redis://redis:6379
    TALLYD_DATABASE__URL: postgres://tallyd:${POSTGRES_PASSWORD:-tallyd}@postgres:5432/tallyd
    TALLYD_HTTP__ADMIN_TOKEN: ${TALLYD_HTTP__ADMIN_TOKEN:?set it to a secret of your choice}
    TALLYD_HTTP__INGEST_TOKEN: # from the shell, if it is set there
    TALLYD_LATENCY__OTLP_TOPICS: otlp_spans
    TALLYD_TIME_ZONE: ${TALLYD_TIME_ZONE:-Asia/Seoul}
    TALLYD_LOG__FORMAT: json
  depends_on:
    topics: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, curl, -fsS, -o, /dev/null, "http://127.0.0.1:8080/readyz"]
    interval: 5s
    timeout: 3s
    start_period: 30s
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp] # `replay -` copies its input there
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 8192

services:
  api:
    <<: *tallyd
    command: [serve]
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *tallyd
    command: [worker]

  kafka:
    image: &kafka-image apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s
    restart: unless-stopped

  # Each topic keeps its records for as long as their figures are kept, so that a lost store comes back whole.
  topics:
    image: *kafka-image
    entrypoint: [sh, -ec]
    command:
      - |
        create() {
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists \
            --topic "$$1" --partitions "$$2" --config "retention.ms=$$3"
        }
        day=86400000
        create reservations 4 $$((42 * day))
        create request-timings 4 $$((8 * day))
        create otlp_spans 4 $$((8 * day))
        create accommodations 1 -1
        create applications 4 -1
        create tallyd.dead-letters 1 $$((14 * day))
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --lazyfree-lazy-expire, "yes"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      start_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tallyd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-tallyd}
      POSTGRES_DB: tallyd
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that runs during the first start listens only on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tallyd]
      interval: 5s
      timeout: 3s
      start_period: 30s
    restart: unless-stopped

volumes:
  kafka:
  redis:
  postgres:
