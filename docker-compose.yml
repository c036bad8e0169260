# docker compose up --build, then:
#   curl localhost:7380/v1/services/web    the address set
#   curl localhost:8080                    a request through Traefik
#   docker compose stop web-1              drains first, so no request fails
#   docker compose exec discoverd discoverd fleet canary web 1.1.x 10 --config /etc/discoverd.toml

x-sample: &sample
  build: .
  depends_on:
    etcd: {condition: service_healthy}
  healthcheck: {disable: true}
  # register may take 10 s to mark its record and 60 s for its receipt. The server then has 10 s.
  stop_grace_period: 110s

services:
  etcd:
    image: registry.k8s.io/etcd:v3.6.12
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
    volumes: ["etcd:/data"]
    ports: ["127.0.0.1:2379:2379"]
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 2s
      retries: 15

  discoverd:
    build: .
    command: serve --config /etc/discoverd.toml
    volumes:
      - ./config/compose.toml:/etc/discoverd.toml:ro
      - state:/var/lib/discoverd
    ports: ["127.0.0.1:7380:7380", "127.0.0.1:7381:7381"]

  traefik:
    image: traefik:v3.7
    command:
      - --global.checkNewVersion=false
      - --global.sendAnonymousUsage=false
      - --entryPoints.http.address=:8080
      - --providers.providersThrottleDuration=10ms
      - --providers.http.endpoint=http://discoverd:7380/v1/traefik
      - --providers.http.pollInterval=500ms
      - --providers.file.filename=/etc/routers.yaml
    volumes: ["./config/traefik/routers.yaml:/etc/routers.yaml:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      - discoverd

  web-1:
    <<: *sample
    command: >-
      register --etcd etcd:2379 --prefix svc/web --address web-1:8000 --version 1.0.0
      --fleet discoverd/ --check / -- python -m discoverd.demo.service web-1:8000 "web-1 1.0.0"

  web-2:
    <<: *sample
    command: >-
      register --etcd etcd:2379 --prefix svc/web --address web-2:8000 --version 1.1.0
      --fleet discoverd/ --check / -- python -m discoverd.demo.service web-2:8000 "web-2 1.1.0"

  # Below the minimum version, so it gets no traffic.
  web-old:
    <<: *sample
    command: >-
      register --etcd etcd:2379 --prefix svc/web --address web-old:8000 --version 0.9.0
      --fleet discoverd/ --check / -- python -m discoverd.demo.service web-old:8000 "web-old 0.9.0"

volumes:
  etcd:
  state:
