PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH):/usr/sbin
# Tests start hundreds of processes, each of which would compile anew.
unexport PYTHONDONTWRITEBYTECODE
PIP := .venv/bin/pip install --quiet --constraint constraints.txt
PROTOC := protoc-27.0.0
OPENAPI := discoverd/outputs/http/static/openapi.json
# Most tests wait on timers and other programs, so more workers than cores pays.
# They get one test at a time, so the long ones come first and none is left running alone.
PYTEST := .venv/bin/pytest -n 8 --dist loadgroup
ETCD_TESTS := tests/faults/test_freshness.py tests/faults/test_restores.py tests/etcd tests/lifecycle/test_leases.py

.PHONY: demo test test-etcd-3.5 test-all lint proto openapi generated-check chaos soak bench containers etcd clean

demo: .venv/.run etcd
	@exec .venv/bin/discoverd demo

test: .venv/.dev etcd
	$(PYTEST)

test-etcd-3.5: .venv/.dev
	scripts/tools etcd-3.5
	PATH="$(CURDIR)/.tools/etcd-3.5/usr/bin:$$PATH" $(PYTEST) $(ETCD_TESTS)

test-all: test .venv/.programs
	scripts/tools curl grpcurl etcd3-python haproxy nginx traefik prometheus promtool chromedriver patroni
	$(PYTEST) tests/stress tests/patroni tests/programs tests/fleet tests/faults tests/etcd tests/commands

lint: .venv/.dev generated-check
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

# Generated code loads on no protobuf older than its compiler's, so this is the floor's compiler.
proto:
	scripts/tools $(PROTOC)
	$(PROTOC) -I . --python_out=. --pyi_out=. discoverd/v1/discovery.proto

openapi: .venv/.dev
	.venv/bin/python -m discoverd.outputs.http.openapi >$(OPENAPI)

generated-check: .venv/.dev proto
	git diff --exit-code -- 'discoverd/v1/*_pb2*'
	.venv/bin/python -m discoverd.outputs.http.openapi | diff $(OPENAPI) -

chaos: .venv/.dev etcd
	.venv/bin/python -m tests.stress.chaos $(ARGS)
	.venv/bin/python -m tests.stress.fleet_chaos $(ARGS)

soak: .venv/.dev etcd
	.venv/bin/python -m tests.stress.soak $(ARGS)

bench: .venv/.programs etcd
	scripts/tools consul coredns nginx wrk h2load dnsperf curl haproxy traefik prometheus chromedriver
	.venv/bin/python -m bench $(ARGS)

containers: .venv/.programs
	scripts/tools docker-compose traefik buildah debootstrap
	.venv/bin/pytest tests/containers

etcd:
	@scripts/tools etcd etcdctl

clean:
	rm -rf .venv .tools build dist

.venv/.run: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[xds]'
	@touch $@

.venv/.dev: .venv/.run
	$(PIP) --editable '.[dev]'
	@touch $@

.venv/.programs: .venv/.dev
	$(PIP) --editable '.[programs]'
	@touch $@
