# Stockade on a development machine. docs/reference/deployment.md explains each STOCKADE_ variable.
name: stockade

x-confined: &confined
  image: stockade:local
  pull_policy: build
  build:
    context: .
    args:
      BASE: ${STOCKADE_BASE:-debian:trixie-slim}
      PACKAGES: ${STOCKADE_PACKAGES:-}
  user: ${STOCKADE_UID:-1000}:${STOCKADE_GID:-1000}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
    # Docker's own filter forbids the namespaces that each sandbox is made of.
    - seccomp=./deploy/seccomp.json
    # The kernel gives a sandbox its own /proc only if no part of the container's is covered.
    - systempaths=unconfined
    - apparmor=${STOCKADE_APPARMOR:-docker-default}
  mem_limit: ${STOCKADE_MEMORY:-8g}
  pids_limit: ${STOCKADE_PIDS:-4096}

services:
  stockade:
    <<: *confined
    restart: unless-stopped
    environment:
      STOCKADE_PORT: ${STOCKADE_PORT:-8765}
      STOCKADE_UI_PORT: ${STOCKADE_UI_PORT:-8760}
    ports:
      - 127.0.0.1:${STOCKADE_PORT:-8765}:${STOCKADE_PORT:-8765}
      - 127.0.0.1:${STOCKADE_UI_PORT:-8760}:${STOCKADE_UI_PORT:-8760}
    working_dir: ${STOCKADE_WORKSPACE:-${PWD}}
    tmpfs: [/tmp]
    volumes:
      # At the same path, so that paths in results mean the same to the agent's client.
      - type: bind
        source: ${STOCKADE_WORKSPACE:-${PWD}}
        target: ${STOCKADE_WORKSPACE:-${PWD}}
        bind:
          create_host_path: false
      - state:/home/stockade
      - cache:/home/stockade/.cache
    logging:
      driver: local

  load:
    <<: *confined
    profiles: [load]
    entrypoint: [stockade, load]
    network_mode: none
    healthcheck:
      disable: true
    working_dir: /tmp
    tmpfs: ["/tmp:exec", /home/stockade]

volumes:
  state:
  cache:
