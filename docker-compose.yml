# The production topology, on one machine:
#
#   cp .env.example .env    # and fill it in
#   docker compose up --build
#
# The web app is at http://127.0.0.1:8000, and the Temporal UI at http://127.0.0.1:8233.
# The tests pass this file through `docker-compose config`. It hasn't been run on a Docker engine,
# and the image has never been built.
name: freewheel

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 60s

x-postgres: &postgres
  image: postgres:18.6-trixie
  restart: unless-stopped
  healthcheck:
    <<: *checks
    # Over TCP, because the server that runs during the first initialisation listens only on a socket.
    test: [CMD, pg_isready, --quiet, --host=127.0.0.1]

x-app: &app
  build: .
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 60s

x-settings: &settings
  TEMPORAL_ADDRESS: temporal:7233
  FREEWHEEL_STORE: s3://freewheel
  FREEWHEEL_REDIS_URL: redis://:${VALKEY_PASSWORD:?set it in .env}@valkey:6379
  FREEWHEEL_ENCRYPTION_KEYS: ${FREEWHEEL_ENCRYPTION_KEYS:-}
  AWS_ENDPOINT_URL: http://store:8333
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: freewheel
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET_KEY:?set it in .env}
  BIKESHOP_JWT_SECRET: ${BIKESHOP_JWT_SECRET:?set it in .env}

services:
  worker:
    <<: *app
    command: [python, worker.py]
    deploy:
      replicas: 2
    environment:
      <<: *settings
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?set it in .env}
      BIKESHOP_DATABASE_URL: postgresql+psycopg://bikeshop:${BOOKINGS_DB_PASSWORD:?set it in .env}@bookings-db/bikeshop
      # For a Prometheus on this network. The port isn't published.
      FREEWHEEL_HEALTH_HOST: 0.0.0.0
      FREEWHEEL_HEALTH_PORT: "9000"
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9000/readyz')"]
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
      store-bucket: { condition: service_completed_successfully }
      valkey: { condition: service_healthy }
      bookings-db: { condition: service_healthy }

  web:
    <<: *app
    command: [freewheel, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      FREEWHEEL_TEMPORAL_UI_URL: http://127.0.0.1:8233
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
    depends_on:
      # The first worker gives the store the identity that the web app checks.
      worker: { condition: service_healthy }

  bookings-db:
    <<: *postgres
    environment:
      POSTGRES_USER: bikeshop
      POSTGRES_PASSWORD: ${BOOKINGS_DB_PASSWORD:?set it in .env}
    volumes: ["bookings-db:/var/lib/postgresql"]

  valkey:
    image: valkey/valkey:9.1.3-alpine
    restart: unless-stopped
    # It carries only live deltas, so it keeps nothing on disk.
    command: [valkey-server, --save, "", --requirepass, "${VALKEY_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?set it in .env}
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]

  store:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway checks credentials, so the other parts stay on the container's loopback.
    command:
      - server
      - -s3
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: freewheel
      AWS_SECRET_ACCESS_KEY: ${STORE_SECRET_KEY:?set it in .env}
    volumes: ["store:/data"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  store-bucket:
    image: *seaweedfs
    network_mode: service:store
    entrypoint: [sh, -ec]
    command:
      - |
        ask() { echo "$$1" | weed shell -master=127.0.0.1:9333; }
        ask s3.bucket.list | grep -qw freewheel || ask "s3.bucket.create -name freewheel"
        ask s3.bucket.list | grep -w freewheel
        sleep 15  # SeaweedFS holds writes for this long after it starts.
    depends_on:
      store: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: temporal-db
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${TEMPORAL_DB_PASSWORD:?set it in .env}
      BIND_ON_IP: 0.0.0.0
      # This can't change once the database exists, and the image's default is 4.
      NUM_HISTORY_SHARDS: "64"
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/freewheel.yaml
    configs:
      - { source: temporal-tuning, target: /etc/temporal/freewheel.yaml }
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      <<: *checks
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
    depends_on:
      temporal-schema: { condition: service_completed_successfully }

  temporal-db:
    <<: *postgres
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${TEMPORAL_DB_PASSWORD:?set it in .env}
    volumes: ["temporal-db:/var/lib/postgresql"]

  temporal-schema:
    image: &admin-tools temporalio/admin-tools:1.31.0
    environment:
      SQL_PASSWORD: ${TEMPORAL_DB_PASSWORD:?set it in .env}
    entrypoint: [sh, -ec]
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep temporal-db -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility
    depends_on:
      temporal-db: { condition: service_healthy }

  temporal-namespace:
    image: *admin-tools
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [sh, -c]
    command:
      - |
        for attempt in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit
          temporal operator namespace create --namespace default --retention 30d || sleep 2
        done
        exit 1
    depends_on:
      temporal: { condition: service_healthy }

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      # The browser calls this, with the cookie that staff get by signing in to the console.
      TEMPORAL_CODEC_ENDPOINT: http://127.0.0.1:8000/codec
      TEMPORAL_CODEC_INCLUDE_CREDENTIALS: "true"
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]
    depends_on:
      temporal: { condition: service_healthy }

configs:
  temporal-tuning:
    # Freewheel runs without these, but a turn takes several times as long.
    content: |
      history.transferProcessorMaxPollRPS:
        - value: 10000
      system.enableActivityEagerExecution:
        - value: true
      history.MaxBufferedQueryCount:
        - value: 100

volumes:
  bookings-db:
  store:
  temporal-db:
