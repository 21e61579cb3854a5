# From the repository's root: docker build -f deploy/Dockerfile -t fulmen .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libprotobuf-dev protobuf-compiler
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --path cli --root /out

FROM python:3.11-slim-bookworm AS base
RUN apt-get update && apt-get install --yes --no-install-recommends curl && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home fulmen \
    && install --directory --owner fulmen --group fulmen /srv/data /srv/jobs /srv/node-secrets /srv/secrets /srv/state

FROM base AS etcd
RUN apt-get update && apt-get install --yes --no-install-recommends etcd-server && rm -rf /var/lib/apt/lists/*
USER 10001
CMD ["etcd"]

FROM base AS fulmen
RUN pip install --no-cache-dir 'pyspark-client~=4.3.0'
COPY --from=build /out/bin/ /usr/local/bin/
USER 10001
WORKDIR /srv/data
CMD ["fulmen", "--help"]
