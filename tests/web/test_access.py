"""Every route against every kind of caller."""

import os
import re
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from litestar import get
from litestar.testing import TestClient

from headway.auth import peer
from headway.client import credentials
from headway.config import Config
from headway.server.app import App
from headway.web import app
from headway.web.api import runs
from tests.live import bearer, make_token

EVERYONE = {"nobody", "loopback", "another account", "writer", "verifier", "viewer", "operator"}
WRITERS = {"loopback", "another account", "writer"}
READERS = {"loopback", "viewer", "operator"}
TRIAGERS = {"loopback", "operator"}

ALLOWED = {
    "GET /healthz": EVERYONE,
    "GET /static/{file_path}": EVERYONE,
    "HEAD /static/{file_path}": EVERYONE,
    "GET /login": EVERYONE,
    "POST /login": EVERYONE,
    "POST /logout": EVERYONE,
    "POST /api/v1/logins": {"viewer", "operator"},
    "POST /api/v1/events": WRITERS | {"verifier"},
    "POST /v1/traces": WRITERS,
    "POST /v1/logs": WRITERS,
    "POST /v1/metrics": WRITERS,
    "POST /api/v1/hosts/{name}": WRITERS,
    "POST /api/v1/inbox": WRITERS | {"verifier"},
    "POST /api/v1/inbox/{id}/taken": WRITERS | {"verifier"},
    "GET /api/v1/runs": READERS,
    "GET /api/v1/runs/{run}": READERS,
    "GET /api/v1/changes": READERS,
    "GET /api/v1/operations/{operation}": READERS,
    "GET /api/v1/operations/{operation}/timeline": READERS,
    "GET /api/v1/incidents": READERS,
    "GET /api/v1/incidents/{id}": READERS,
    "GET /api/v1/recoveries": READERS,
    "GET /api/v1/recoveries/{id}": READERS,
    "GET /api/v1/report": READERS,
    "GET /history": READERS,
    "GET /api/v1/stats": READERS,
    "GET /api/v1/sources": READERS,
    "GET /api/v1": READERS,
    "GET /api/v1/{path}": READERS,
    "GET /api/v1/openapi.json": READERS,
    "GET /metrics": READERS | {"another account"},
    "GET /": READERS,
    "GET /pulse": READERS,
    "GET /runs/{run}": READERS,
    "GET /operations/{operation}": READERS,
    "GET /incidents": READERS,
    "GET /incidents/{id}": READERS,
    "GET /schedules": READERS,
    "GET /sources": READERS,
    "POST /api/v1/runs/{run}/dismiss": TRIAGERS,
    "POST /api/v1/dismiss": TRIAGERS,
    "POST /api/v1/undismiss": TRIAGERS,
    "POST /api/v1/incidents/{id}/acknowledge": TRIAGERS,
    "POST /api/v1/incidents/{id}/snooze": TRIAGERS,
    "POST /api/v1/incidents/{id}/dismiss": TRIAGERS,
    "POST /api/v1/runs/{run}/verify": {"verifier", "operator"},
    "POST /api/v1/recoveries/{id}/approve": {"operator"},
    "POST /api/v1/recoveries/{id}/reject": {"operator"},
}
ROLES = ("writer", "verifier", "viewer", "operator")


@contextmanager
def serving(data, *, require_token):
    secrets = {role: make_token(data, role, role) for role in ROLES}
    parts = App(data, Config())
    parts.jobs.clear()
    served = app.routed_app(parts, require_token=require_token)

    async def from_an_address(scope, receive, send):
        await served(scope | {"client": (client.address, 50000), "server": ("127.0.0.1", 4318)}, receive, send)

    client = TestClient(from_an_address, base_url="http://headway.localhost")
    client.address, client.routes, client.secrets, client.data = "127.0.0.1", served.routes, secrets, data
    client.uid = os.geteuid()
    with client, patch.object(peer, "account_of", lambda *_: client.uid):
        parts.monitor.stopping = True  # So that the stream of changes ends.
        yield client


@pytest.fixture(scope="module", params=[False, True], ids=["laptop", "tokens required"])
def site(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("access"), require_token=request.param) as client:
        client.require_token = request.param
        yield client


def statuses(site, headers):
    def ask(method, path):
        site.cookies.clear()
        path = re.sub(r"\{\w+\}", "1", path)
        # These two look at their body and their cookie, and at no role.
        body = site.secrets["viewer"] if path == "/login" else "{}" if path == "/api/v1/inbox" else ""
        shown = {} if path == "/logout" else headers
        return site.request(method, path, headers=shown, content=body, follow_redirects=False).status_code

    return {route: ask(*route.split()) for route in ALLOWED}


def let_in(site, headers):
    found = statuses(site, headers)
    assert 500 not in found.values()
    return {route for route, status in found.items() if status not in (401, 403)}


def allowed(caller):
    return {route for route, callers in ALLOWED.items() if caller in callers}


def log_in(site, secret):
    reply = site.post("/login", content=secret).raise_for_status()
    return {"Cookie": reply.headers["set-cookie"].partition(";")[0]}, {"X-CSRF-Token": reply.json()["csrf"]}


def test_the_table_has_every_route(site):
    routes = {
        f"{method} {route.path_format}" for route in site.routes for method in route.methods if method != "OPTIONS"
    }
    assert routes == set(ALLOWED)


@pytest.mark.parametrize("role", ROLES)
def test_a_token_opens_the_routes_of_its_role(site, role):
    assert let_in(site, bearer(site.secrets[role])) == allowed(role)


@pytest.mark.parametrize("role", ["operator", "verifier", "writer"])
def test_a_local_credential_is_private_and_opens_the_routes_of_its_role(site, role):
    path = Path(credentials.token_path(str(site.data), role))
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert let_in(site, bearer(path.read_text().strip())) == allowed(role)


def test_without_a_token_only_a_laptop_lets_loopback_in(site):
    assert let_in(site, {}) == allowed("nobody" if site.require_token else "loopback")


@pytest.mark.parametrize("uid", [os.geteuid() + 1, None], ids=["another account", "an unknown account"])
def test_another_account_only_sends_and_counts_until_it_logs_in(site, monkeypatch, uid):
    monkeypatch.setattr(site, "uid", uid)
    anyway = allowed("nobody" if site.require_token else "another account")
    assert let_in(site, {}) == anyway
    cookie, csrf = log_in(site, Path(credentials.token_path(str(site.data), "operator")).read_text())
    assert let_in(site, cookie | csrf) == (anyway | allowed("operator")) - {"POST /api/v1/logins"}


@pytest.mark.parametrize(
    "headers",
    [
        bearer("hw_00000000_guess"),
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=127.0.0.1"},
        {"Via": "1.1 proxy", "Cookie": "headway_0=guess"},
    ],
    ids=["a wrong token", "x-forwarded-for", "forwarded", "a wrong cookie"],
)
def test_a_stranger_is_asked_for_a_token(site, headers):
    assert {route for route, status in statuses(site, headers).items() if status != 401} == allowed("nobody")


def test_another_address_is_never_local(site, monkeypatch):
    monkeypatch.setattr(site, "address", "192.0.2.1")
    assert let_in(site, {}) == allowed("nobody")


@pytest.mark.parametrize("role", ["viewer", "operator"])
def test_a_cookie_alone_reads_and_a_change_needs_the_second_secret(site, role):
    cookie, csrf = log_in(site, site.secrets[role])
    anyway = allowed("nobody" if site.require_token else "loopback")
    assert let_in(site, cookie | csrf) == (anyway | allowed(role)) - {"POST /api/v1/logins"}
    reading = {route for route in allowed(role) if route.startswith("GET")}
    assert let_in(site, cookie) == let_in(site, cookie | {"X-CSRF-Token": "guess"}) == anyway | reading


@pytest.mark.parametrize("role", ["writer", "verifier"])
def test_a_sender_cannot_log_in(site, role):
    assert site.post("/login", content=site.secrets[role]).status_code == 403


def test_a_link_works_once_and_only_for_a_while(site, time_machine):
    def code():
        return site.post("/api/v1/logins", headers=bearer(site.secrets["operator"])).json()["path"].partition("#")[2]

    first, second = code(), code()
    assert site.get("/api/v1/runs", headers={"Cookie": f"headway_0={first}", "Via": "proxy"}).status_code == 401
    assert site.post("/login", content=first).json()["name"] == "operator"
    assert site.post("/login", content=first).status_code == 401
    time_machine.move_to("2100-01-01")
    assert site.post("/login", content=second).status_code == 401


def test_logging_out_ends_the_session(site):
    shown = log_in(site, site.secrets["viewer"])[0] | {"Via": "proxy"}
    assert site.get("/pulse", headers=shown).status_code == 200
    site.post("/logout", headers=shown)
    assert site.get("/pulse", headers=shown).status_code == 401


def test_a_route_that_declares_nothing_is_refused_even_to_the_operator(tmp_path, monkeypatch):
    @get("/forgotten")
    async def forgotten() -> str:
        return "secret"

    monkeypatch.setattr(app, "ROUTES", [forgotten, runs.list_runs])
    with serving(tmp_path, require_token=False) as site:
        operator = bearer(site.secrets["operator"])
        assert [site.get(path, headers=operator).status_code for path in ("/forgotten", "/api/v1/runs")] == [403, 200]
