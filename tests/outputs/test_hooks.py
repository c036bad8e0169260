import json
import os
import sys
import time

import pytest

from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import settles, until

A, B, C = "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"
FILE = 'template = "t.j2"\npath = "out"\n'
# It logs its input, then does as the files beside it say.
SCRIPT = """
import os, sys, time
name = sys.argv[1]
with open(name + ".log", "a") as log:
    log.write(sys.stdin.read() + "\\n")
for _ in range(3000):
    if not os.path.exists(name + ".hang"):
        break
    time.sleep(0.01)
sys.exit("told to fail" if os.path.exists(name + ".fail") else 0)
"""


def step(name):
    return f'{name} = ["{sys.executable}", "-S", "step.py", "{name}"]\n'


class Hooked:
    def __init__(self, serve, settings, template="{{ addresses | join(' ') }}", service=""):
        self.daemon = serve(WEB + service + f'[hooks.h]\nservice = "web"\n{settings}', start=False)
        self.folder = self.daemon.folder
        (self.folder / "step.py").write_text(SCRIPT)
        (self.folder / "t.j2").write_text(template)

    def file(self):
        return (self.folder / "out").read_text()

    def calls(self, name="command"):
        lines = (self.folder / f"{name}.log").read_text().split("\n")[:-1]
        kinds = "joined", "changed", "departed"
        return [[[i["address"] for i in json.loads(line)[k]] for k in kinds] for line in lines]

    def state(self):
        return self.daemon.status()["hooks"]["h"]

    def applied(self, revision=0):
        self.daemon.synced(revision)
        settles(lambda: self.state()["state"], "applied")


def test_a_command_is_told_each_difference_across_restarts(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B)})
    hook = Hooked(serve, step("command"))
    hook.daemon.start()
    hook.applied()
    hook.applied(etcd.transact({"svc/web/1": session(A, Stopping=True), "svc/web/3": session(C)}))
    hook.daemon.child.kill()
    etcd.delete("svc/web/2")
    hook.daemon.start()
    hook.applied()
    hook.daemon.stop()
    hook.daemon.start()
    hook.applied()
    assert hook.calls() == [[[A, B], [], []], [[C], [A], []], [[], [], [B]]]


def test_an_unchanged_file_reloads_nothing(etcd, serve):
    etcd.put("svc/web/1", session(A))
    hook = Hooked(serve, FILE + step("command"))
    hook.daemon.start()
    hook.applied()
    hook.applied(etcd.put("svc/web/2", session(A, "2.0.0")))
    hook.daemon.reload()
    hook.daemon.stop()
    hook.daemon.start()
    hook.applied()
    assert (hook.file(), len(hook.calls())) == (A, 1)
    (hook.folder / "t.j2").write_text("new")
    hook.daemon.reload()
    settles(hook.file, "new")


def test_a_failed_check_restores_the_file_and_retries_against_the_newest_set(etcd, serve):
    etcd.put("svc/web/1", session(A))
    hook = Hooked(serve, FILE + step("check") + step("command"))
    hook.daemon.start()
    hook.applied()
    (hook.folder / "check.fail").touch()
    etcd.put("svc/web/2", session(B))
    until(lambda: "exited with 1: told to fail" in (hook.state()["error"] or ""))
    settles(hook.file, A)
    assert hook.daemon.metric('discoverd_hook_failing{hook="h"}') == len(hook.calls()) == 1
    hook.daemon.synced(etcd.put("svc/web/3", session(C)))
    (hook.folder / "check.fail").unlink()
    hook.applied()
    assert (hook.file(), len(hook.calls())) == (f"{A} {B} {C}", 2)


def test_what_a_failed_run_was_told_is_taken_back(etcd, serve):
    hook = Hooked(serve, step("command"))
    (hook.folder / "command.fail").touch()
    etcd.put("svc/web/1", session(A))
    hook.daemon.start()
    until(lambda: hook.state()["failures"])
    hook.daemon.synced(etcd.delete("svc/web/1"))
    (hook.folder / "command.fail").unlink()
    hook.daemon.reload()
    hook.applied()
    assert hook.calls()[-1] == [[], [], [A]]


@pytest.mark.parametrize("during", ["check", "command"])
def test_kill_9_loses_no_reload_and_leaves_no_unchecked_file(etcd, serve, during):
    etcd.put("svc/web/1", session(A))
    hook = Hooked(serve, FILE + step("check") + step("command"))
    hook.daemon.start()
    hook.applied()
    (hook.folder / f"{during}.hang").touch()
    etcd.put("svc/web/2", session(B))
    until(lambda: len(hook.calls(during)) == 2)
    hook.daemon.child.kill()
    (hook.folder / f"{during}.hang").rename(hook.folder / "check.fail")
    hook.daemon.start()
    until(lambda: hook.state()["failures"])
    settles(hook.file, A if during == "check" else f"{A} {B}")
    (hook.folder / "check.fail").unlink()
    hook.applied()
    assert hook.calls()[-1] == [[B], [], []]
    assert len(hook.calls()) == (2 if during == "check" else 3)


def test_time_outs_and_missing_programs_are_failures(serve):
    hook = Hooked(serve, step("command") + 'timeout = "200ms"')
    (hook.folder / "command.hang").touch()
    hook.daemon.start()
    until(lambda: "timed out" in (hook.state()["error"] or ""))
    hook.daemon.reload(WEB + '[hooks.h]\nservice = "web"\ncommand = ["./absent", "s3cret"]')
    settles(lambda: hook.state()["error"], "cannot run ./absent: No such file or directory")


def test_the_fallback_fills_a_missing_file_and_replaces_none(etcd, serve):
    etcd.kill()
    hook = Hooked(serve, FILE, service=f'fallback = ["{C}"]\n')
    hook.daemon.start()
    settles(hook.file, C)
    etcd.start().put("svc/web/1", session(A))
    settles(hook.file, A)
    hook.daemon.stop()
    etcd.kill()
    hook.daemon.state_file.unlink()
    assert hook.daemon.start().addresses() == [C]
    assert (hook.state()["runs"], hook.file()) == (0, A)


def test_record_text_adds_no_lines(etcd, serve):
    etcd.put("svc/web/1", session(A, ServerLabels={"zone": "a\nserver evil; {{ 1 }}"}))
    hook = Hooked(serve, FILE, "{% for e in endpoints %}# {{ e.instance.labels.zone }}{% endfor %}")
    hook.daemon.start()
    settles(hook.file, r"# a\nserver evil; {{ 1 }}")


def shell(script):
    return f"command = {json.dumps(['sh', '-c', script])}\n"


@pytest.mark.parametrize("variable", ["plain", "not.for.a.shell"])
def test_a_command_gets_its_arguments_and_environment_as_they_are(serve, variable):
    show = f"import os, sys; print(sys.argv[1], os.environ[{variable!r}], file=open('out', 'w'))"
    hook = Hooked(serve, f"command = {json.dumps([sys.executable, '-Sc', show, '$HOME; *'])}")
    hook.daemon.env = {variable: "kept"}
    hook.daemon.start()
    hook.applied()
    assert hook.file() == "$HOME; * kept\n"


def test_a_killed_daemons_command_ends_before_the_next_one_starts(etcd, serve):
    etcd.put("svc/web/1", session(A))
    slow = "cat >$$; touch began; while grep -q joined.:.[{] $$ && [ ! -e go ]; do sleep .05; done"
    hook = Hooked(serve, shell(f"{slow}; mv $$ out"))
    hook.daemon.start()
    until((hook.folder / "began").exists)
    hook.daemon.child.kill()
    etcd.delete("svc/web/1")
    hook.daemon.start()
    until(lambda: hook.daemon.status()["uptime_seconds"] > 1)
    assert hook.state()["runs"] == 0
    (hook.folder / "go").touch()
    hook.applied()
    assert json.loads(hook.file())["set"]["instances"] == []


def test_an_orphan_is_killed_at_the_time_out(serve):
    hook = Hooked(serve, shell("[ -e began ] || { touch began; sleep 60; }") + 'timeout = "3s"')
    hook.daemon.start()
    until((hook.folder / "began").exists)
    orphans = hook.daemon.child.descendants()
    hook.daemon.child.kill()
    hook.daemon.start()
    hook.applied()
    assert not [each for each in orphans if each.is_running() and each.status() != "zombie"]


def test_runs_are_an_interval_apart(etcd, serve):
    hook, started = Hooked(serve, step("command")), time.monotonic()
    hook.daemon.start()
    for n in range(50):
        hook.daemon.synced(revision := etcd.put("svc/web/1", session(f"127.0.0.1:{n + 1}")))
    hook.applied(revision)
    assert 2 <= hook.state()["runs"] <= 1 + time.monotonic() - started


def test_a_server_that_a_command_starts_outlives_it_and_the_daemon(serve):
    server = "for n in $(seq 600); do echo serving; [ -e ask ] && exec touch out; sleep .05; done"
    hook = Hooked(serve, shell(f"({server}) &"))
    hook.daemon.start()
    hook.applied()
    hook.daemon.stop()
    (hook.folder / "ask").touch()
    until((hook.folder / "out").exists)


def test_a_file_keeps_its_owner_and_mode_and_is_written_again_if_deleted(etcd, serve):
    etcd.put("svc/web/1", session(A))
    hook = Hooked(serve, FILE)
    (out := hook.folder / "out").touch(0o640)
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getgroups()[-1])
    os.chown(out, *owner)
    hook.daemon.start()
    for _ in range(2):
        settles(hook.file, A)
        assert (out.stat().st_uid, out.stat().st_gid, out.stat().st_mode & 0o777) == (*owner, 0o640)
        out.unlink()


def test_a_link_that_loops_fails_only_its_hook(etcd, serve):
    hook = Hooked(serve, FILE)
    hook.daemon.start()
    hook.applied()
    (hook.folder / "loop").symlink_to("out")
    (hook.folder / "loop").rename(hook.folder / "out")
    etcd.put("svc/web/1", session(A))
    until(lambda: "symbolic links" in (hook.state()["error"] or ""))
    assert hook.daemon.addresses() == [A]


def test_a_hook_that_goes_back_to_a_service_runs_again(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/api/1": session(B)})
    hook = Hooked(serve, step("command"), service=WEB.replace("web", "api"))
    first = hook.daemon.start().config.read_text()
    for config in (first.replace('service = "web"', 'service = "api"'), first):
        hook.applied()
        hook.daemon.reload(config)
    hook.applied()
    assert [joined for joined, _, _ in hook.calls()] == [[A], [B], [A]]


@pytest.mark.parametrize("file", ["", FILE], ids=["no file", "a file"])
def test_a_changed_command_runs_once(etcd, serve, file):
    etcd.put("svc/web/1", session(A))
    hook = Hooked(serve, file + step("command"))
    config = hook.daemon.start().config.read_text().replace('"command"]', '"mended"]')
    for each in (config, config + 'timeout = "1m"\n'):
        hook.applied()
        hook.daemon.reload(each)
    hook.applied()
    assert (hook.calls(), hook.calls("mended")) == ([[[A], [], []]], [[[], [], []]])
