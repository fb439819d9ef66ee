"""Clients that are many, slow or wrong, on bare sockets."""

import json
import resource
import select
import socket
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlencode

import pytest

from machines import eventually, jsonl, read_reply, rotary

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
LONG = b"A: " + b"b" * 3000 + b"\r\n"
CHUNKED = "Transfer-Encoding: chunked"


def post(path, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def read_to_end(connection):
    received = b""
    with suppress(ConnectionResetError):
        while data := connection.recv(65536):
            received += data
    return received


BAD_REQUESTS = {
    "no HTTP": (b"hello\n", 400, "not valid HTTP"),
    "bare line feeds": (b"GET / HTTP/1.1\nHost: localhost\n\n", 400, "not valid HTTP"),
    "unknown method": (b"FETCH / HTTP/1.1\r\n\r\n", 400, "not valid HTTP"),
    "long URL": (b"GET /" + b"a" * 9000 + b" HTTP/1.1\r\n\r\n", 414, "8192"),
    "endless line": (b"GET /" + b"a" * 100_000, 431, "16384"),
    "endless headers": (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 10_000, 431, "16384"),
    "long head in pieces": (
        b"GET /" + b"a" * 8000 + b" HTTP/1.1\r\n" + LONG * 3 + b"\r\n",
        431,
        "16384",
    ),
    "no host": (b"GET /healthz HTTP/1.0\r\n\r\n", 403, "Host"),
    "two hosts": (post("/v1/jobs", "Host: other", "Content-Length: 1"), 400, "twice"),
    "no length": (post("/v1/jobs", "Connection: close"), 411, "Content-Length"),
    "odd length": (post("/v1/jobs", "Content-Length: -1"), 400, "a number"),
    "huge length": (post("/v1/jobs", "Content-Length: " + "9" * 30), 413, "1048576"),
    "long job": (post("/v1/jobs", "Content-Length: 1048577"), 413, "1048576"),
    "long records": (post("/v1/records", "Content-Length: 4294967297"), 413, "4294967296"),
    "long in chunks": (post("/v1/jobs", CHUNKED) + chunk(b" " * 4096) * 257, 413, "1048576"),
    "one long chunk": (post("/v1/jobs", CHUNKED) + b"ffffffff\r\n" + b" " * 2**21, 413, "1048576"),
    "endless chunk size": (post("/v1/jobs", CHUNKED) + b"0" * 2**20, 400, "malformed"),
    "no chunk size": (post("/v1/jobs", CHUNKED) + b"{}\r\n", 400, "malformed"),
    "wrong chunk size": (post("/v1/records", CHUNKED) + b"1\r\n\nrest\r\n", 400, "malformed"),
    "endless trailers": (post("/v1/jobs", CHUNKED) + b"0\r\n" + LONG * 50, 400, "malformed"),
    "other framing": (post("/v1/jobs", "Transfer-Encoding: gzip"), 400, "'chunked'"),
    "two framings": (post("/v1/jobs", CHUNKED, "Content-Length: 2") + b"{}", 400, ""),
    "compressed": (post("/v1/jobs", "Content-Encoding: gzip", "Content-Length: 9"), 415, "gzip"),
    "unknown route": (post("/v1/absent", "Content-Length: 9"), 404, "/v1/absent"),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_is_refused_before_its_end(hub, case):
    request, status, reason = BAD_REQUESTS[case]
    service = hub.serve("--timeout", "600")
    with service.connect() as connection:
        connection.sendall(request)
        assert read_reply(connection).refuses(status, reason)
        assert read_to_end(connection) == b""
    assert service.get("/healthz").status == 200


def test_a_body_at_the_limit_is_taken(service):
    body = json.dumps(rotary(8)).encode().ljust(2**20)
    assert service.post("/v1/jobs", body).status == 202
    assert service.post("/v1/jobs", iter([body])).status == 200


def test_an_unread_body_is_not_taken_for_a_request(service):
    head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(HEALTH)
    with service.connect() as connection:
        connection.sendall(head + HEALTH)
        assert read_to_end(connection).count(b"HTTP/1.1 ") == 1


def test_a_body_that_is_cut_short_adds_nothing(service, winner):
    row = jsonl([winner(8)])
    for framed in (
        post("/v1/records", f"Content-Length: {len(row) + 1}") + row,
        post("/v1/records", CHUNKED) + chunk(row),
        post("/v1/records", CHUNKED) + chunk(row)[:-1],
    ):
        with service.connect() as connection:
            connection.sendall(framed)
            connection.shutdown(socket.SHUT_WR)
            assert read_reply(connection).refuses(400, "cut short")
    assert service.rows() == []


def test_a_body_is_invited_only_if_it_will_be_read(service):
    with service.connect() as connection:
        connection.sendall(post("/v1/jobs", "Expect: 100-continue", "Content-Length: 2"))
        assert connection.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        assert read_reply(connection).refuses(400, "a job needs")
        connection.sendall(post("/v1/jobs", "Expect: 100-continue", "Content-Length: 9999999"))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_requests_may_be_pipelined_or_come_a_byte_at_a_time(service):
    job = post("/v1/jobs", "Content-Length: 2") + b"{}"
    last = HEALTH.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n")
    with service.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in job:
            connection.sendall(bytes([byte]))
            time.sleep(0.001)
        connection.sendall((HEALTH + job) * 300 + last)
        statuses = [part[:3] for part in read_to_end(connection).split(b"HTTP/1.1 ")[1:]]
    assert statuses == [b"400", b"200"] * 301


def test_ranges_and_compression_are_passed_over_and_head_has_no_body(service):
    whole = service.get("/v1/openapi.yaml").body
    for headers in ({"Range": "bytes=" + "0-1," * 2000 + "2-3"}, {"Accept-Encoding": "br, gzip"}):
        assert service.request("GET", "/metrics", None, headers).body.startswith(b"# HELP")
    with service.connect() as connection:
        connection.sendall(b"HEAD /v1/openapi.yaml HTTP/1.0\r\nHost: localhost\r\n\r\n")
        head, _, body = read_to_end(connection).partition(b"\r\n\r\n")
    assert b"Content-Length: %d" % len(whole) in head and body == b""


@pytest.mark.parametrize(
    ("start", "status"),
    [(b"", b""), (HEALTH[:20], b""), (HEALTH, b"200"), (post("/v1/jobs", CHUNKED), b"408")],
    ids=["silent", "in its head", "idle", "in its body"],
)
def test_a_client_that_stalls_is_disconnected(hub, start, status):
    with hub.serve("--timeout", "0.3").connect() as connection:
        connection.sendall(start)
        assert read_to_end(connection)[9:12] == status


@pytest.mark.parametrize(
    "start", [b"GET /", post("/v1/records", "Content-Length: 1000000")], ids=["head", "body"]
)
def test_a_client_that_trickles_is_disconnected(hub, start):
    with hub.serve("--timeout", "0.3").connect() as connection:
        connection.sendall(start)
        for _ in range(600):
            if select.select([connection], [], [], 0.05)[0]:
                return
            connection.sendall(b"a")
        pytest.fail("it was kept for 30 s")


def test_a_client_that_does_not_read_is_disconnected(hub, winner):
    row = winner(8)
    row["tuning"]["warnings"] = ["w" * 900_000]
    hub.add([row])
    service = hub.serve("--timeout", "0.3")
    files = service.metric("process_open_fds")
    for path, count in [(b"/v1/records", 50), (b"/v1/openapi.yaml", 1000)]:
        with service.connect() as connection:
            connection.sendall(HEALTH)
            read_reply(connection)
            connection.sendall(HEALTH.replace(b"/healthz", path) * count)
            eventually(lambda: service.metric("process_open_fds") <= files)


def test_clients_that_stall_in_a_body_keep_no_request_waiting(hub, winner):
    service = hub.serve("--timeout", "600")
    with ExitStack() as stack:
        for path in ("/v1/jobs", "/v1/wanted", "/v1/records"):
            for sent in [b"{", b"\n" * 100_000] * 20:
                connection = stack.enter_context(service.connect())
                connection.sendall(post(path, "Content-Length: 200000") + sent)
        assert service.get("/v1/pins/run/best", **rotary(8)).status == 200
        assert service.submit(rotary(9, gpu="H100"))["state"] == "queued"
        assert service.get("/v1/wanted").status == 200
        assert service.add([winner(8)])["added"] == len(service.rows()) == 1


def test_clients_that_stall_in_a_body_are_all_cut_off(hub):
    service = hub.serve("--timeout", "0.3")
    files = service.metric("process_open_fds")
    with ExitStack() as stack:
        stalled = [stack.enter_context(service.connect()) for _ in range(40)]
        for connection in stalled:
            connection.sendall(post("/v1/jobs", "Content-Length: 100") + b"{")
        assert all(read_to_end(connection)[9:12] == b"408" for connection in stalled)
        eventually(lambda: service.metric("process_open_fds") <= files)


def test_clients_that_do_not_read_a_download_keep_no_request_waiting(hub, winner):
    rows = [winner(length) for length in range(1, 9)]
    for row in rows:
        row["tuning"]["warnings"] = ["w" * 900_000]
    hub.add(rows)
    service = hub.serve("--timeout", "600")
    with ExitStack() as stack:
        for _ in range(12):
            connection = stack.enter_context(service.connect())
            connection.sendall(HEALTH.replace(b"/healthz", b"/v1/records"))
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert service.add([winner(99)])["added"] == 1
        assert len(service.rows()) == 9
        assert service.get("/").status == 200
        service.stop()  # without waiting for any of them


def test_an_http_1_0_client_gets_a_download_without_chunks(service, winner):
    service.add([winner(8)])
    with service.connect() as connection:
        connection.sendall(b"GET /v1/records HTTP/1.0\r\nHost: localhost\r\n\r\n")
        body = read_to_end(connection).partition(b"\r\n\r\n")[2]
    assert [json.loads(body)] == service.rows()


def test_a_url_is_percent_decoded(service):
    keys = urlencode(rotary(8))
    plain = service.get("/v1/best", **rotary(8), gpu="RTX 4090").json
    for query in (f"{keys}&g%70u=RTX%204090", f"&{keys}&batch=1&&gpu=RTX+4090#part"):
        with service.connect() as connection:
            connection.sendall(HEALTH.replace(b"/healthz", f"/v1/%62est?{query}".encode()))
            assert read_reply(connection).json == plain
    assert service.request("GET", "/v1/records?%zz%4").refuses(400, "'%zz%4'")


def test_stalled_and_idle_clients_keep_no_lookup_waiting(hub):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    if most < 8192:
        pytest.skip("needs 8192 open files")
    service = hub.serve("--timeout", "600")
    with ExitStack() as stack:

        def connect(start):
            connection = stack.enter_context(service.connect())
            connection.sendall(start)
            return connection

        for _ in range(30):
            for start in (HEALTH[:9], post("/v1/jobs", CHUNKED), post("/v1/records", CHUNKED)):
                connect(start)
        idle = [connect(b"") for _ in range(4096 - 90)]
        for connection in idle:
            connection.sendall(HEALTH)
        assert all(read_reply(connection).status == 200 for connection in idle)
        assert read_reply(connect(b"")).refuses(503, "4096 connections")
        service.stop()  # without waiting for any of them
