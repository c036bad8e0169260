import random
import socket

import dns.edns
import dns.flags
import dns.message
import dns.query
import pytest
from dns import rcode

from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.system import RIGGED, free_port, settles

SRV = "_web._tcp.discoverd."


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def ask(port):
    def ask(name, kind="A", tcp=False, **options):
        query = dns.message.make_query(name, kind, **options)
        return (dns.query.tcp if tcp else dns.query.udp)(query, "127.0.0.1", 10, port)

    return ask


@pytest.fixture
def serve_dns(serve, port):
    return lambda config=WEB, **options: serve(
        config, flags=["--dns", f"127.0.0.1:{port}"], **options
    )


def data(reply):
    return sorted(item.to_text() for rrset in reply.answer for item in rrset)


@pytest.mark.parametrize("tcp", [False, True])
def test_addresses_and_srv_targets(etcd, serve_dns, ask, tcp):
    addresses = "127.0.0.1:80", "localhost:80", "127.0.0.1:81", "[::1]:80", "nowhere.invalid:80"
    etcd.load({f"svc/web/{n}": session(each) for n, each in enumerate(addresses)})
    etcd.put("svc/web/draining", session("127.0.0.9:80", Stopping=True))
    daemon = serve_dns(command=RIGGED)
    assert data(ask("WeB.DiscoverD.", tcp=tcp)) == ["127.0.0.1"]
    assert data(ask("web.discoverd.", "AAAA", tcp)) == ["::1"]
    reply = ask(SRV, "SRV", tcp)
    glue = {rrset.name: rrset for rrset in reply.additional}
    found = [(glue[srv.target][0].address, srv.port, srv.weight) for srv in reply.answer[0]]
    assert sorted(found) == [("127.0.0.1", 80, 256), ("127.0.0.1", 81, 256), ("::1", 80, 256)]
    for name, rrset in glue.items():
        assert ask(name, rrset.rdtype, tcp).answer == [rrset]
    assert "does not resolve" in daemon.explain()["svc/web/4"]["reason"]
    daemon.synced(etcd.put("svc/web/9", session("127.0.0.2:80")))
    assert data(ask("WeB.DiscoverD.", tcp=tcp)) == ["127.0.0.1", "127.0.0.2"]


def test_nginxs_form_of_the_srv_name_and_the_dnssec_bits(etcd, serve_dns, ask):
    etcd.put("svc/web/1", session("127.0.0.2:80"))
    serve_dns()
    assert data(ask("_http._tcp.web.discoverd.", "SRV")) == data(ask(SRV, "SRV"))
    assert ask("_tcp.web.discoverd.").rcode() == rcode.NOERROR
    assert ask("_http._tcp.wbe.discoverd.", "SRV").rcode() == rcode.NXDOMAIN
    for wanted in (True, False):
        reply = ask(SRV, "SRV", use_edns=0, want_dnssec=wanted)
        assert bool(reply.ednsflags & dns.flags.DO) == wanted


@pytest.mark.parametrize(("wildcard", "asked"), [("0.0.0.0", "127.0.0.2"), ("[::]", "::1")])
def test_a_wildcard_listener_replies_from_the_address_that_was_asked(serve, port, wildcard, asked):
    serve(flags=["--dns", f"{wildcard}:{port}", "--allow-remote"])
    for _ in ("worked out", "cached"):
        reply = dns.query.udp(dns.message.make_query(SRV, "SRV"), asked, 10, port)
        assert reply.rcode() == rcode.NOERROR


def test_unknown_empty_and_absent_differ(etcd, serve_dns, ask):
    etcd.kill()
    serve_dns(WEB + '[services."user.rpc"]\nprefix = "u"', ready=False)
    assert ask(SRV, "SRV").rcode() == rcode.SERVFAIL
    etcd.start()
    settles(lambda: ask(SRV, "SRV").rcode(), rcode.NOERROR)
    assert [srv.weight for srv in ask(SRV, "SRV").answer[0]] == [0]
    for name, code in [
        ("web.discoverd.", rcode.NOERROR),
        ("_tcp.discoverd.", rcode.NOERROR),
        ("rpc.discoverd.", rcode.NOERROR),
        ("user.rpc.discoverd.", rcode.NOERROR),
        ("wbe.discoverd.", rcode.NXDOMAIN),
        ("7f000001-80.web.discoverd.", rcode.NXDOMAIN),
    ]:
        settles(lambda name=name: ask(name).rcode(), code)
        assert (ask(name).answer, ask(name).authority[0].name.to_text()) == ([], "discoverd.")
    outside = ask("example.com.")
    assert (outside.rcode(), outside.flags & dns.flags.RA) == (rcode.REFUSED, 0)
    assert ask(SRV, use_edns=1).rcode() == rcode.BADVERS


@pytest.mark.parametrize("tcp", [False, True])
def test_each_reply_spells_the_name_as_its_query_did(etcd, serve_dns, ask, tcp):
    etcd.put("svc/web/1", session("127.0.0.2:80"))
    serve_dns()
    noise = random.Random(1)
    for name, kind, records in [(SRV, "SRV", 1), ("wbe.discoverd.", "A", 0), ("a.test.", "A", 0)]:
        for size in (8, 8, 24):
            spelt = "".join(noise.choice([letter, letter.upper()]) for letter in name)
            cookie = dns.edns.GenericOption(dns.edns.COOKIE, noise.randbytes(size))
            reply = ask(spelt, kind, tcp, options=[cookie])
            names = [rrset.name.to_text() for rrset in reply.question + reply.answer]
            assert names == [spelt] * (1 + records)
    # These two differ as "A" and "a" do.
    assert [ask(SRV, kind, tcp).question[0].rdtype for kind in (65, 97)] == [65, 97]
    assert ask("a\\000B.discoverd.", "A", tcp).question[0].name.labels[0] == b"a\0B"


def test_a_name_exists_for_as_long_as_a_service_is_at_or_below_it(serve_dns, ask):
    daemon = serve_dns()
    names = "user.rpc", "rpc", "rpc._tcp", "_tcp.user.rpc"

    def codes():
        return {ask(f"{name}.discoverd.").rcode() for name in names}

    assert codes() == {rcode.NXDOMAIN}
    daemon.reload(WEB + '[services."User.Rpc"]\nprefix = "u"')
    settles(codes, {rcode.NOERROR})
    daemon.reload(WEB)
    assert codes() == {rcode.NXDOMAIN}


def test_a_name_that_a_pattern_may_find_is_not_denied_without_etcd(etcd, serve_dns, ask):
    serve_dns('[patterns.all]\nprefix = "svc/{service}/"')
    settles(lambda: ask(SRV, "SRV").rcode(), rcode.NXDOMAIN)
    etcd.kill()
    settles(lambda: ask(SRV, "SRV").rcode(), rcode.SERVFAIL)


def test_large_answers_are_truncated_to_fit_and_rotate(etcd, serve_dns, ask):
    etcd.load({f"svc/web/{n}": session(f"127.0.{n // 250}.{n % 250 + 1}:80") for n in range(500)})
    serve_dns()
    small, large = ask(SRV, "SRV"), ask(SRV, "SRV", payload=4096)
    assert small.flags & large.flags & dns.flags.TC
    assert len(small.wire) <= 512 < len(large.wire) <= 4096
    assert len(large.answer[0]) == len(large.additional) > 40
    assert len(data(ask(SRV, "SRV", tcp=True))) == 500
    assert len({ask("web.discoverd.").answer[0][0].address for _ in range(20)}) == 20


def test_an_srv_answer_that_cannot_carry_all_keeps_its_choice(etcd, serve_dns, ask):
    etcd.load({f"svc/web/{n}": session(f"127.0.{n // 250}.{n % 250 + 1}:80") for n in range(800)})
    daemon = serve_dns()
    chosen = set(data(ask(SRV, "SRV", tcp=True)))
    assert all(set(data(ask(SRV, "SRV", tcp=True))) == chosen for _ in range(3))
    assert daemon.status()["dns"]["left_out"] == {"web": 800 - len(chosen)}
    daemon.synced(etcd.delete("svc/web/0"))
    assert len(chosen - set(data(ask(SRV, "SRV", tcp=True)))) <= 2


def test_malformed_packets_are_dropped_or_get_formerr(serve_dns, ask, port):
    serve_dns()
    noise, good = random.Random(1), dns.message.make_query(SRV, "SRV", use_edns=0, id=1).to_wire()
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.connect(("127.0.0.1", port))
        client.settimeout(10)
        client.send(b"x")
        client.send(dns.message.make_response(dns.message.from_wire(good)).to_wire())
        client.send(b"ID" + good[2:20])
        reply = client.recv(512)
        assert (reply[:2], dns.message.from_wire(reply).rcode()) == (b"ID", rcode.FORMERR)
        for _ in range(2000):
            packet = bytearray(good)
            for _ in range(3):
                packet[noise.randrange(3, len(packet))] = noise.randrange(256)
            client.send(packet)
            dns.message.from_wire(client.recv(512))
    assert ask(SRV, "SRV").rcode() == rcode.NOERROR


@pytest.mark.parametrize("label", ["user-api", "7f000009-80"])
def test_a_new_service_below_another_is_no_longer_denied(etcd, serve_dns, ask, label):
    etcd.put("svc/rpc/1", session("127.0.0.1:80"))
    daemon = serve_dns(PATTERN)
    assert ask(f"{label}.rpc.discoverd.").rcode() == rcode.NXDOMAIN
    daemon.synced(etcd.put(f"svc/{label}.rpc/1", session("127.0.0.2:80")))
    assert data(ask(f"{label}.rpc.discoverd.")) == ["127.0.0.2"]
