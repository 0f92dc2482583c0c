# Three members on one PostgreSQL. In this folder:
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) SOLOIST_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build --detach
#   docker compose exec member-1 worker status
#
# The admin page is at http://127.0.0.1:7480. Keep both values: every compose
# command needs them, and the database remembers its password.
name: soloist

x-settings: &settings
  SOLOIST_DATABASE_URL: postgres://soloist:${POSTGRES_PASSWORD:?set it to a password of letters and digits}@postgres/soloist
  SOLOIST_TOKEN_FILE: /run/secrets/token

x-member: &member
  build:
    context: ../..
    dockerfile: examples/deploy/Dockerfile
  init: true # reaps what commands leave behind
  restart: unless-stopped
  stop_grace_period: 35s # --drain, and time to save the results
  secrets: [token]
  depends_on:
    postgres: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: soloist
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, where the server that sets up a new volume does not listen.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=soloist]
      interval: 2s
      retries: 30

  # Give each member SOLOIST_APP_URL, with its own instance of your app.
  member-1:
    <<: *member
    environment: {<<: *settings, SOLOIST_MEMBER_ID: member-1}
    ports: ["127.0.0.1:7480:7480"]
  member-2:
    <<: *member
    environment: {<<: *settings, SOLOIST_MEMBER_ID: member-2}
    ports: ["127.0.0.1:7481:7480"]
  member-3:
    <<: *member
    environment: {<<: *settings, SOLOIST_MEMBER_ID: member-3}
    ports: ["127.0.0.1:7482:7480"]

secrets:
  token: {environment: SOLOIST_TOKEN}

volumes:
  data:
