"""Real Patroni members, each with its own PostgreSQL."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.system import Child, free_address, program, run

# PostgreSQL refuses to run as root.
USER = "nobody" if os.getuid() == 0 else None
# The shortest times that Patroni allows.
TIMING = {"ttl": 20, "loop_wait": 1, "retry_timeout": 3}


def postgres_programs():
    """Debian keeps them off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (debian[-1] if debian else Path(program("initdb"))).parent


def sql(address, statement):
    host, _, port = address.partition(":")
    target = f"host={host} port={port} user=postgres connect_timeout=10"
    result = run(postgres_programs() / "psql", "-XAtqc", statement, target)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


class Member:
    def __init__(self, name, etcd):
        self.name, self.address, api = name, free_address(), free_address()
        self.child = None
        # Only the test's own user can enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="discoverd-patroni-"))
        if USER:
            shutil.chown(self.folder, USER)
        self.config = self.folder / "patroni.yml"
        settings = {
            "scope": "main",
            "name": name,
            "etcd3": {"hosts": etcd.address},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": TIMING | {"postgresql": {"use_pg_rewind": True}},
                "initdb": ["data-checksums", "no-sync"],
            },
            "postgresql": {
                "listen": self.address,
                "connect_address": self.address,
                "data_dir": str(self.folder / "data"),
                "bin_dir": str(postgres_programs()),
                "pgpass": str(self.folder / "pgpass"),
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator", "password": "replicator"},
                },
                "parameters": {"cluster_name": name, "unix_socket_directories": str(self.folder)},
                "pg_hba": [f"host {each} all 127.0.0.0/8 trust" for each in ("all", "replication")],
                "basebackup": {"checkpoint": "fast"},
            },
        }
        self.config.write_text(json.dumps(settings))
        self.config.chmod(0o644)

    def start(self):
        self.child = Child(
            [program("patroni"), self.config],
            self.folder / "log",
            user=USER,
            cwd=self.folder,
            env={"PATH": os.defpath, "HOME": str(self.folder), "LC_ALL": "C.UTF-8"},
        )

    def hand_over_to(self, other):
        arguments = "switchover", "main", "--candidate", other.name, "--force"
        result = run(program("patronictl"), "-c", self.config, *arguments, env={"PATH": os.defpath})
        assert "Successfully switched over" in result.stdout, result.stdout + result.stderr

    def kill(self):
        """As if its machine had died."""
        if self.child:
            self.child.kill()
        # PostgreSQL leaves Patroni's process group.
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid_file = self.folder / "data/postmaster.pid"
            postmaster = psutil.Process(int(pid_file.read_text().split()[0]))
            postmaster.suspend()
            for process in [*postmaster.children(), postmaster]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            # Where nothing reaps orphans, the dead process would seem to hold the folder still.
            for lock in [pid_file, *self.folder.glob(".s.PGSQL.*")]:
                lock.unlink()

    def close(self):
        self.kill()
        if self.child:
            print(self.child.output[-4000:])
        shutil.rmtree(self.folder, ignore_errors=True)
