# See docs/reference/deploy.md.
name: agent-reach

x-image: &image
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  restart: unless-stopped
  logging:
    driver: local

services:
  passwords:
    <<: *image
    entrypoint: [make-passwords]
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - home:/var/lib/agent-reach
      - passwords:/var/lib/agent-reach/passwords

  gateway:
    <<: [*image, *server]
    init: true
    # Above the drain timeout, or a stop would leave writes unknown.
    stop_grace_period: 45s
    env_file:
      - path: gateway.env
        required: false
    environment:
      POSTGRES_ADDRESS: postgres:5432
      VALKEY_ADDRESS: valkey:6379
    ports:
      - "${GATEWAY_BIND:-127.0.0.1}:8080:8080"
      - "127.0.0.1:8090:8090"
    volumes:
      - home:/var/lib/agent-reach
      # Inside the home folder, which the sandbox hides from connectors.
      - passwords:/var/lib/agent-reach/passwords:ro
    tmpfs: ["/tmp:mode=1777,size=512m"]
    depends_on:
      postgres: {condition: service_healthy}
      valkey: {condition: service_healthy}

  postgres:
    <<: *server
    image: postgres:17.6-bookworm
    environment:
      POSTGRES_USER: agent_reach
      POSTGRES_DB: agent_reach
      POSTGRES_PASSWORD_FILE: /passwords/postgres
    shm_size: 256m
    volumes:
      - postgres:/var/lib/postgresql/data
      - passwords:/passwords:ro
    healthcheck:
      # Over TCP, as the server that runs during the first set-up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agent_reach]
      interval: 5s
      start_period: 60s
    depends_on:
      passwords: {condition: service_completed_successfully}

  valkey:
    <<: *server
    image: valkey/valkey:8.1.3-bookworm
    user: valkey
    # On standard input, the password is in no list of processes.
    command:
      - sh
      - -ec
      - |
        password=$$(cat /passwords/valkey)
        exec valkey-server - <<END
        requirepass $$password
        appendonly yes
        END
    volumes:
      - valkey:/data
      - passwords:/passwords:ro
    healthcheck:
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /passwords/valkey) valkey-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 60s
    depends_on:
      passwords: {condition: service_completed_successfully}

volumes:
  home:
  passwords:
  postgres:
  valkey:
