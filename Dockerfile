ARG BASE=python:3.15-slim-bookworm

# hadolint ignore=DL3006
FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY discoverd discoverd
RUN python3 -m venv /opt/discoverd \
    && /opt/discoverd/bin/pip install --no-cache-dir --constraint constraints.txt '.[xds]'

# hadolint ignore=DL3006
FROM ${BASE}
COPY --from=build /opt/discoverd /opt/discoverd
RUN install -d -o 10001 -g 10001 /var/lib/discoverd
ENV PATH=/opt/discoverd/bin:$PATH DISCOVERD_STATE_DIR=/var/lib/discoverd
USER 10001:10001
EXPOSE 7380 7381
HEALTHCHECK --interval=5s --timeout=3s --start-period=10s CMD ["discoverd", "ready"]
ENTRYPOINT ["discoverd"]
CMD ["serve"]
