"""Saved state and fallback addresses."""

import shutil
import sys
from pathlib import Path

import pytest

from discoverd.model import Record
from discoverd.outputs.hooks.ledger import Ledger
from discoverd.state import warm_start
from discoverd.state.folder import claimed
from discoverd.state.layout import State
from discoverd.state.store import Store
from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import ROOT, free_address, settles, until

SPARE = "127.0.1.1:1"

FALLBACK = f'fallback = ["{SPARE}"]\n'


@pytest.fixture
def stopped(etcd, serve):
    """A daemon that has saved two records and was killed, as etcd was."""
    etcd.load(
        {"svc/web/1": session("127.0.0.2:1", "1.0.0"), "svc/web/2": session("127.0.0.3:1", "2.0.0")}
    )
    daemon = serve(WEB + FALLBACK)
    until(lambda: daemon.saved("127.0.0.3:1"))
    daemon.version = daemon.set()["version"]
    daemon.child.kill()
    etcd.kill()
    return daemon


async def edit_state(daemon, change):
    """It is written back in format 1."""
    store = Store(daemon.state_file.parent)
    change(state := warm_start.read(store))
    await store.save("records", state)


async def test_saved_state_is_served_stale_through_the_current_config(etcd, stopped):
    assert stopped.state_file.stat().st_mode & 0o777 == 0o600
    await edit_state(stopped, lambda state: setattr(state, "last_version", 2**60))
    stopped.config.write_text(WEB + FALLBACK + 'min_version = "2.0.0"')
    for _ in range(2):  # a run that never reaches etcd keeps the state
        answer = stopped.start().set()
        assert (stopped.addresses(), answer["stale"]) == (["127.0.0.3:1"], True)
        assert (answer["age_seconds"] >= 2, answer["version"] > 2**60) == (True, True)
        stopped.stop()
    stopped.start()
    etcd.start()
    settles(lambda: stopped.set()["stale"], False)


@pytest.mark.parametrize("flaw", ["prefix", "endpoints", "old", "future", "cut short", "bit flip"])
async def test_unusable_state_gives_way_to_the_fallback(stopped, flaw):
    data = stopped.state_file.read_bytes()
    if flaw == "prefix":
        stopped.config.write_text(WEB.replace("svc/", "") + FALLBACK)
    elif flaw == "endpoints":
        stopped.endpoints = free_address()
    elif flaw in ("old", "future"):
        shift = -3601 if flaw == "old" else 3600
        await edit_state(stopped, lambda state: setattr(state, "epoch", state.epoch + shift))
    else:
        stopped.state_file.write_bytes(
            data[:-9] if flaw == "cut short" else data.replace(b"127.0.0.2:1", b"127.0.0.4:1")
        )
    answer = stopped.start().set()
    assert (answer["fallback"], answer["stale"], stopped.addresses()) == (True, True, [SPARE])


def test_the_fallback_is_no_answer_to_a_query_and_ends_with_the_outage(etcd, serve):
    etcd.kill()
    daemon = serve(WEB + FALLBACK)
    assert daemon.grpc_get().fallback
    for query in ("min_version=1.0.0", "max_stale=1h"):
        assert daemon.get(f"/v1/services/web?{query}").status == 503
    etcd.start()
    settles(daemon.addresses, [])
    assert "fallback" not in daemon.set()


def test_an_unwritable_folder_costs_one_warning(etcd, serve):
    daemon = serve(start=False)
    (daemon.folder / "state").write_text("a file where the folder should be")
    daemon.start().synced(etcd.put("svc/web/1", session("127.0.0.2:1")))
    until(lambda: daemon.status()["state"]["error"])
    assert (daemon.addresses(), daemon.stop()) == (["127.0.0.2:1"], 0)
    assert len(daemon.logged("cannot save state")) == 1


def test_daemons_that_share_a_folder_keep_their_own_state(etcd, serve, tmp_path):
    daemons = [serve(flags=["--state-dir", tmp_path / "shared"]) for _ in range(2)]
    assert [daemon.stop() for daemon in daemons] == [0, 0]
    assert len(list(tmp_path.glob("shared/*/records"))) == 2


def test_daemons_that_share_a_listen_address_too_keep_their_own_state(etcd, serve, tmp_path):
    """As in two containers. A link gives the second one's folder the first one's name."""
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    hook = '[hooks.h]\nservice = "web"\ncommand = ["sh", "-c", "echo >>ran"]'
    first, second = serve(WEB + hook), serve(WEB + hook, start=False)
    second.state_file.parent.parent.mkdir()
    second.state_file.parent.symlink_to(first.state_file.parent)

    def applied(daemon):
        settles(lambda: daemon.status()["hooks"]["h"]["state"], "applied")
        return Path(daemon.status()["state"]["folder"]).resolve(), (
            daemon.folder / "ran"
        ).read_text()

    before = [applied(first), applied(second.start())]
    assert before[0][0] != before[1][0]
    assert [first.stop(), second.stop()] == [0, 0]
    assert [applied(second.start()), applied(first.start())] == before[::-1]


def test_a_newcomer_to_a_shared_folder_is_not_told_what_anothers_hooks_applied(tmp_path):
    with claimed(tmp_path / "a", "one") as one, claimed(tmp_path / "a", "two") as two:
        for folder in (one, two):
            (folder / "hook-h").touch()
    with claimed(tmp_path / "a", "three") as three, claimed(tmp_path / "a", "two") as again:
        assert (list(three.glob("hook-*")), list(again.glob("hook-*"))) == ([], [two / "hook-h"])


def test_kill_9_during_saves_leaves_a_whole_file(tmp_path, spawn):
    writer = f"""if True:
        import asyncio, itertools, pathlib
        from discoverd.state.store import Store
        store = Store(pathlib.Path({str(tmp_path)!r}))
        for n in range(5000):
            asyncio.run(store.save("f", [n] * 200_000))
    """
    for _ in range(5):
        child = spawn(sys.executable, "-c", writer)
        until(lambda: (tmp_path / "f").exists() and (tmp_path / ".f.new").exists(), step=0)
        child.kill()
        saved = Store(tmp_path).load("f", list[int])
        assert saved == saved[:1] * 200_000
        (tmp_path / ".f.new").unlink(missing_ok=True)


def test_files_of_format_1_open():
    store = Store(ROOT / "tests/data/state-1")
    key_range, saved = store.load("records", State).services["web"]
    assert (key_range.start, saved.revision) == (b"svc/web", 2)
    assert saved.records == [Record(b"svc/web/1", session("127.0.0.1:8001").encode(), 2)]
    assert store.load("hook", Ledger).applied["svc/web/1"].address == "127.0.0.1:8001"


def test_a_daemon_starts_from_the_sample_of_format_1(serve, tmp_path):
    sample = Store(ROOT / "tests/data/state-1").load("records", State)
    (endpoint,) = sample.endpoints
    config = (
        WEB + f'[state]\nmax_age = "99999d"\n[etcd.overrides]\n"{endpoint}" = "{free_address()}"'
    )
    daemon = serve(config, endpoint, start=False)
    daemon.state_file.parent.mkdir(parents=True)
    shutil.copy(ROOT / "tests/data/state-1/records", daemon.state_file)
    assert (daemon.start().addresses(), daemon.set()["stale"]) == (["127.0.0.1:8001"], True)
    assert daemon.stop() == 0
    assert daemon.state_file.read_bytes().startswith(b"discoverd-state 2 ")
    migrated = warm_start.read(Store(daemon.state_file.parent))
    (_, old), (_, new) = sample.services["web"], migrated.services["web"]
    assert (new.records, new.revision, new.cluster) == (old.records, old.revision, old.cluster)
    assert new.proved_at + migrated.epoch == pytest.approx(old.proved_at, abs=0.5)
