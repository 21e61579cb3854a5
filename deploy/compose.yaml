# A control plane on etcd, with a master host and worker hosts. See docs/compose.md.
#
#   docker compose up --detach --wait
#   docker compose run --rm client batches submit pyspark example.py
name: fulmen

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-fulmen: &fulmen
  <<: *confined
  image: fulmen
  # The secrets service builds it. It is never someone else's image of this name.
  pull_policy: never

x-probe: &probe
  interval: 5s
  timeout: 3s
  retries: 12

# Jobs run on these hosts, so they have only a worker's token and cannot reach etcd.
x-node: &node
  <<: *fulmen
  restart: unless-stopped
  # Workers drain for up to a minute.
  stop_grace_period: 75s
  environment:
    FULMEN_TOKEN_FILE: /srv/node-secrets/token
    FULMEN_TLS_CA: /srv/node-secrets/ca.pem
  volumes:
    - node-secrets:/srv/node-secrets:ro
    - ${FULMEN_DATA:-data}:/srv/data
  depends_on:
    controlplane: { condition: service_healthy }
  healthcheck:
    <<: *probe
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8090/healthz"]

services:
  # Makes the certificates and the tokens, once.
  secrets:
    <<: *fulmen
    build: { context: .., dockerfile: deploy/Dockerfile, target: fulmen }
    network_mode: none
    volumes:
      - secrets:/srv/secrets
      - node-secrets:/srv/node-secrets
    command:
      - sh
      - -ec
      - |
        umask 077
        cd /srv/secrets
        fulmen certs . --host controlplane --if-missing
        [ -s ../node-secrets/token ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > ../node-secrets/token
        [ -s access ] || echo "nodes worker * $$(cat ../node-secrets/token)" > access
        cp ca.pem ../node-secrets/

  etcd:
    <<: *confined
    image: fulmen-etcd
    build: { context: .., dockerfile: deploy/Dockerfile, target: etcd }
    pull_policy: never
    restart: unless-stopped
    networks: [store]
    volumes:
      - etcd:/srv/state
    command:
      - etcd
      - --data-dir=/srv/state/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    healthcheck:
      <<: *probe
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:2379/health"]

  controlplane:
    <<: *fulmen
    restart: unless-stopped
    networks: [default, store]
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:8081:8081
    volumes:
      - secrets:/srv/secrets:ro
      - buckets:/srv/state
    command:
      - fulmen-controlplane
      - --host=0.0.0.0
      - --advertise-host=controlplane
      - --etcd=http://etcd:2379
      - --data-dir=/srv/state
      - --certs=/srv/secrets
      - --access-file=/srv/secrets/access
      - --no-local-nodes
    depends_on:
      secrets: { condition: service_completed_successfully }
      etcd: { condition: service_healthy }
    healthcheck:
      <<: *probe
      test: [CMD, curl, --fail, --silent, --cacert, /srv/secrets/ca.pem, "https://localhost:8080/healthz"]

  master:
    <<: *node
    command: [fulmen, agent, "--control-plane=https://controlplane:8081", --roles=master, --health-port=8090]

  worker:
    <<: *node
    command: [fulmen, agent, "--control-plane=https://controlplane:8081", --roles=worker, --health-port=8090]
    deploy:
      replicas: ${FULMEN_WORKERS:-2}

  # The fulmen command, signed in. Only `docker compose run` starts it.
  client:
    <<: *fulmen
    profiles: [client]
    entrypoint: [fulmen]
    command: [--help]
    working_dir: /srv/jobs
    environment:
      FULMEN_CONTROL_PLANE: https://controlplane:8081
      FULMEN_TOKEN_FILE: /srv/secrets/token
      FULMEN_TLS_CA: /srv/secrets/ca.pem
    volumes:
      - secrets:/srv/secrets:ro
      - ${FULMEN_JOBS:-./jobs}:/srv/jobs:ro

networks:
  store: { internal: true }

volumes:
  buckets:
  data:
  etcd:
  node-secrets:
  secrets:
