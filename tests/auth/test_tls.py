import subprocess
import sys
from contextlib import suppress

import aiohttp
import pytest

from a2a_grpc import ApiKey, MutualTls, Server, Tls
from a2a_grpc.auth.network import is_loopback
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.limits import TLS_RELOAD_SECONDS
from a2a_grpc.server.address import Address, check_exposure
from tests.support.authority import Authority
from tests.support.callers import CALLERS, GrpcCaller, JsonRpcCaller, Refused
from tests.support.guarded import KEYS, guarded, over_tls, who
from tests.support.process import ROOT
from tests.support.tasks import refused

NO_CONNECTION = (Refused, aiohttp.ClientError)
both_ports = pytest.mark.parametrize("kind", [GrpcCaller, JsonRpcCaller], ids=["grpc", "http"])


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


async def ask(*connection):
    async with over_tls(*connection) as caller:
        return await who(caller)


async def attempt(*connection):
    with suppress(*NO_CONNECTION):
        return await ask(*connection)


@pytest.mark.parametrize("kind", CALLERS, ids=lambda kind: kind.name)
async def test_a_client_certificate_names_the_caller(serve, ca, kind):
    agent = guarded(MutualTls(allow=["spiffe://prod/*", "*.example"]))
    server = await serve(agent, tls=Tls(*ca.server(), ca.path))
    spiffe = ca.issue("a", "a.example", "https://a.example", "spiffe://prod/billing")
    assert await ask(kind, server, ca, spiffe) == "mtls/spiffe://prod/billing"
    assert await ask(kind, server, ca, ca.issue("b", "b.example")) == "mtls/b.example"
    with refused("PERMISSION_DENIED"):
        await ask(kind, server, ca, ca.issue("c", "spiffe://staging/billing"))
    with refused("UNAUTHENTICATED"):
        await ask(kind, server, ca, ca.issue("nameless"))


@both_ports
async def test_with_a_client_ca_nobody_else_connects(serve, ca, tmp_path, kind):
    server = await serve(guarded(), tls=Tls(*ca.server(), ca.path))
    assert await ask(kind, server, ca, ca.issue("a", "a.example")) == "nobody"
    assert await attempt(kind, server, ca) is None
    assert await attempt(kind, server, ca, Authority(tmp_path, "other").issue("b", "a.example")) is None


@both_ports
async def test_a_renewed_certificate_is_served_and_open_connections_stay(serve, ca, tmp_path, kind, caplog, clock):
    cert, key = ca.server()
    server = await serve(guarded(), tls=Tls(cert, key))
    new_ca = Authority(tmp_path, "new")
    new_cert, new_key = new_ca.issue("renewed", "127.0.0.1")
    async with over_tls(kind, server, ca) as early:
        assert await who(early) == "nobody"
        cert.write_bytes(new_cert.read_bytes())  # half way through: the key does not match yet
        await clock.until(lambda: "Keeping the current TLS certificate" in caplog.text, TLS_RELOAD_SECONDS)
        assert await ask(kind, server, ca) == "nobody"
        assert await attempt(kind, server, new_ca) is None

        key.write_bytes(new_key.read_bytes())
        await clock.until(lambda: attempt(kind, server, new_ca), TLS_RELOAD_SECONDS)
        assert await attempt(kind, server, ca) is None
        assert await who(early) == "nobody"


@both_ports
async def test_a_replaced_client_ca_takes_effect(serve, ca, tmp_path, kind, clock):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    server = await serve(guarded(MutualTls()), tls=Tls(*ca.server(), old.path))
    before, after = old.issue("before", "before.example"), new.issue("after", "after.example")
    assert await ask(kind, server, ca, before) == "mtls/before.example"
    old.path.write_bytes(new.path.read_bytes())
    assert await clock.until(lambda: attempt(kind, server, ca, after), TLS_RELOAD_SECONDS) == "mtls/after.example"
    assert await attempt(kind, server, ca, before) is None


@both_ports
async def test_files_with_a_bom_and_crlf_work(serve, ca, tmp_path, kind):
    files = []
    for path in (*ca.server(), ca.path):
        files.append(tmp_path / f"windows-{path.name}")
        files[-1].write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    server = await serve(guarded(MutualTls()), tls=Tls(*files))
    assert await ask(kind, server, ca, ca.issue("a", "a.example")) == "mtls/a.example"


def test_bad_tls_settings_are_named(ca, tmp_path):
    cert, key = ca.server()
    for tls, complaint in [
        (Tls(tmp_path / "absent", key), "cannot read the TLS file .*absent"),
        (Tls(key, cert), "not a PEM certificate and its private key"),
        (Tls(cert, ca.issue("other")[1]), "KEY_VALUES_MISMATCH"),
        (Tls(cert, key, key), "holds no valid PEM certificate"),
        (Tls(cert, key, ""), "cannot read"),
    ]:
        with pytest.raises(ConfigurationError, match=complaint):
            Server(guarded(), store="memory", tls=tls)
    with pytest.raises(ConfigurationError, match="--tls-client-ca"):
        Server(guarded(MutualTls()), store="memory", tls=Tls(cert, key))


def test_a_key_in_place_of_its_path_is_not_quoted(tmp_path):
    cert, key = Authority(tmp_path).server()
    for content in (key.read_text(), key.read_bytes()):
        with pytest.raises(ConfigurationError, match=r"not their content$"):
            Server(guarded(), store="memory", tls=Tls(cert, content))


# Nothing below starts a server: the rule is checked before anything is bound.


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1", "localhost", "LOCALHOST"])
def test_loopback_needs_no_authentication(host):
    assert is_loopback(host)
    check_exposure([guarded()], [Address(host, 0)], None, allow_anonymous=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1", "::ffff:192.0.2.1", "127.0.0.1.example", "host"])
def test_anything_else_needs_it_on_every_agent(host):
    listeners, safe = [Address("127.0.0.1", 0), Address(host, 0)], guarded(ApiKey(KEYS))
    with pytest.raises(ConfigurationError, match=r"'Open' has no authentication.*auth=.*--allow-anonymous"):
        check_exposure([safe, guarded(name="Open")], listeners, None, allow_anonymous=False)
    check_exposure([guarded()], listeners, None, allow_anonymous=True)
    check_exposure([safe], listeners, None, allow_anonymous=False)


@pytest.mark.parametrize("listener", ["grpc", "http"])
def test_a_server_applies_the_rule_when_it_is_made(listener):
    with pytest.raises(ConfigurationError, match="no authentication"):
        Server(guarded(), store="memory", **{listener: "192.0.2.1:0"})
    Server(guarded(), store="memory", allow_anonymous=True, **{listener: "192.0.2.1:0"})


@pytest.mark.parametrize(("flags", "complaint"), [([], "--allow-anonymous"), (["--allow-anonymous"], "TLS file")])
def test_the_command_applies_the_rule(flags, complaint):
    """The missing certificate stops it in either case."""
    options = ["--store", "memory", "--http", "192.0.2.1:0", "--tls-cert", "absent", "--tls-key", "absent", *flags]
    command = [sys.executable, "-m", "a2a_grpc", "serve", "tests.support.guarded:anonymous", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2 and complaint in done.stderr
