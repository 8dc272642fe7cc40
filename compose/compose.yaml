# export MUNTIN_TOKEN=$(openssl rand -hex 24)
# docker compose -f compose/compose.yaml up --build --scale worker=3
name: muntin

x-muntin: &muntin
  build: {context: .., dockerfile: compose/Dockerfile}
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  depends_on:
    kafka: {condition: service_healthy}

x-environment: &environment
  MUNTIN_BROKER: kafka:19092
  MUNTIN_TOKEN: ${MUNTIN_TOKEN:?set MUNTIN_TOKEN to a long random secret}

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 10s
      retries: 12

  worker:
    <<: *muntin
    command: [muntin, worker, compose/features.py]
    environment:
      <<: *environment
      MUNTIN_HOST: 0.0.0.0
      MUNTIN_MEMORY: 1GB
      MUNTIN_JSON_LOGS: "true"
    deploy: {replicas: 2}
    ports: ["127.0.0.1:6066-6075:6066"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:6066/readyz')"]
      interval: 10s
      start_period: 2m

  load:
    <<: *muntin
    command: [python, -m, compose.load]
    environment:
      <<: *environment
      MUNTIN_URL: http://worker:6066

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["../monitoring:/etc/prometheus:ro"]
    secrets: [muntin_token]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look, and there is no account whose default password could be guessed.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    volumes:
      - ../monitoring/grafana/provisioning:/etc/grafana/provisioning:ro
      - ../monitoring/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

secrets:
  muntin_token: {environment: MUNTIN_TOKEN}

volumes:
  kafka:
