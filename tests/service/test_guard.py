import base64
import re

import pytest

from contract import OPERATIONS
from machines import TOKEN, jsonl, rotary

ROUTES = [(method, re.sub("{.*}", "x", path)) for method, path in OPERATIONS]


def ask(service, method, path, headers):
    return service.request(method, path, b"{}" if method == "POST" else None, headers)


@pytest.fixture
def guarded(hub):
    hub.environment["TILEWRIGHT_TOKEN"] = TOKEN
    return hub.serve()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_an_open_address_needs_a_token(hub, host):
    assert "needs a token" in hub.run("serve", "--host", host, "--port", "0", status=2)
    assert not hub.database.exists()


def test_every_route_but_the_health_check_needs_the_token(guarded):
    for method, path in [*ROUTES, ("GET", "/absent")]:
        for header in (None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN * 2}", TOKEN):
            status = ask(guarded, method, path, {"Authorization": header}).status
            assert status == (200 if path == "/healthz" else 401), (method, path, header)
        assert ask(guarded, method, path, {"Host": "tuner.example"}).status not in (401, 403)
    assert ask(guarded, "GET", "/metrics", {"Authorization": f"bearer  {TOKEN}"}).status == 200
    assert TOKEN not in guarded.log.read_text()


def test_a_browsers_password_opens_only_the_page(guarded):
    def basic(text):
        return {"Authorization": "Basic " + base64.b64encode(text.encode()).decode()}

    challenge = ask(guarded, "GET", "/", {"Authorization": None}).headers["WWW-Authenticate"]
    assert challenge.startswith("Basic")
    for user in ("", "a", "ab"):
        assert ask(guarded, "GET", "/", basic(f"{user}:{TOKEN}")).status == 200
    assert ask(guarded, "GET", "/", basic("a:wrong")).status == 401
    assert ask(guarded, "POST", "/v1/jobs", basic(f"a:{TOKEN}")).status == 401


def test_a_token_file_may_be_saved_any_way_but_must_hold_a_token(hub):
    file = hub.folder / "token"
    file.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n\r\n")
    service = hub.serve("--token-file", file)
    assert service.get("/v1/status").status == 401
    service.token = TOKEN
    assert service.get("/v1/status").status == 200
    for text in ("", "short", f"{TOKEN}\n{TOKEN}", "x" * 5000):
        file.write_text(text)
        assert "the token in" in hub.run("serve", "--port", "0", "--token-file", file, status=2)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8642"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_another_sites_page_reaches_nothing(service, headers):
    for method, path in [*ROUTES, ("OPTIONS", "/v1/jobs")]:
        reply = ask(service, method, path, headers)
        assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers


def test_the_user_may_follow_a_link_or_a_tunnel_to_the_page(service):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert ask(service, "GET", "/", link).status == 200
    assert ask(service, "GET", "/v1/best", link).status == 403
    for host in ("LocalHost:9000", "[::1]:9000", "127.0.0.1"):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert ask(service, "GET", "/v1/status", headers).status == 200


@pytest.mark.parametrize(
    "media_type",
    [None, "text/plain", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x"],
)
def test_what_a_form_can_send_is_refused(service, winner, media_type):
    for path, body in [("/v1/jobs", rotary(8)), ("/v1/records", jsonl([winner(8)]))]:
        reply = service.request("POST", path, body, {"Content-Type": media_type})
        assert reply.refuses(415, "Content-Type")
    assert service.rows() == [] and service.get("/v1/jobs").json == {"jobs": []}
    typed = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert service.request("POST", "/v1/jobs", rotary(8), typed).status == 202


def test_a_taken_store_or_port_is_refused(new_machine, hub, service):
    assert "another service" in hub.run("serve", "--port", "0", status=1)
    assert "already in use" in new_machine().run("serve", "--port", str(service.port), status=1)
    assert "65535" in new_machine().run("serve", "--port", "70000", status=2)
