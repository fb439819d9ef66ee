"""Machines for the tests: the real program and store, on a fake driver and a scripted worker."""

import http.client
import json
import os
import shlex
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import contract

BUILD = Path(os.environ.get("TILEWRIGHT_BUILD_FOLDER", contract.ROOT / "build"))
HOPPER = "Test Hopper SXM"  # device 0 of the fake driver
ADA = "Test Ada"  # device 1
TOKEN = "0123456789abcdef-secret"
CONFIGS = 36  # that rotary() has


def rotary(seq_len, **more):
    sizes = {"batch": 1, "seq_len": seq_len, "heads": 8, "head_dim": 128, "rotary_dim": 64}
    return {"op": "rotary", **sizes, "dtype": "bf16", **more}


def words(workload):
    return [workload["op"], *(f"{key}={value}" for key, value in workload.items() if key != "op")]


def config(heads_a_thread, threads, vector=8, streams=0):
    return {
        "heads_a_thread": heads_a_thread,
        "streams": streams,
        "threads": threads,
        "vector": vector,
    }


def key_of(parameters):
    return " ".join(words({"op": "vector", **parameters}))


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came to be"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Machine:
    def __init__(self, folder, cache, has_gpus):
        folder.mkdir(parents=True)
        self.folder = folder
        self.database = folder / "tuning.db"
        self.program = BUILD / "bin" / "tilewright"
        self.services = []
        worker = folder / "worker"
        scripted = shlex.quote(str(BUILD / "bin" / "scripted-worker"))
        worker.write_text(f'#!/bin/sh\nexec {scripted} "$(cat "${{0%/*}}/script.json")"\n')
        worker.chmod(0o700)
        self.script({})
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "XDG_CACHE_HOME": str(cache),
            "CUDA_VISIBLE_DEVICES": "",
            "TILEWRIGHT_DB": str(self.database),
            "TILEWRIGHT_WORKER": str(worker),
        }
        # Nobody reads a job's exit status, so a sanitizer's report must land where a test looks.
        for name in ("ASAN_OPTIONS", "TSAN_OPTIONS"):
            self.environment[name] = f'{os.environ.get(name, "")}:log_path="{folder}/sanitizer"'
        if has_gpus:
            self.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests" / "api")

    def script(self, acts):
        """For the workers that start from now on: see tests/tuner/scripted."""
        draft = self.folder / "script.draft"
        draft.write_text(json.dumps({"pid_file": str(self.folder / "pids"), **acts}))
        draft.replace(self.folder / "script.json")

    def sanitizer_reports(self):
        return "".join(path.read_text() for path in self.folder.glob("sanitizer.*"))

    def workers(self):
        pids = self.folder / "pids"
        return [int(pid) for pid in pids.read_text().split()] if pids.exists() else []

    def run(self, *arguments, status=0, stdin=None):
        done = subprocess.run(
            [self.program, *arguments],
            env=self.environment,
            input=stdin,
            capture_output=True,
            timeout=300,
        )
        assert done.returncode == status, done.stderr.decode()
        return (done.stdout if status == 0 else done.stderr).decode()

    def rows(self, *options):
        return [json.loads(line) for line in self.run("export", *options).splitlines()]

    def add(self, rows):
        self.run("import", "-", stdin=jsonl(rows))

    def sync(self, url, *options):
        return json.loads(self.run("sync", url, "--json", *options))

    def serve(self, *options):
        self.services.append(Service(self, options))
        return self.services[-1]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def refuses(self, status, reason):
        assert self.status == status and reason in self.json["error"], (self.status, self.body)
        return True


class Service:
    def __init__(self, machine, options):
        self.token = machine.environment.get("TILEWRIGHT_TOKEN")
        self.log = machine.folder / "log"
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [machine.program, "serve", "--port", "0", *options],
                env=machine.environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with self.process.stdout as out:
            self.url = out.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.log.read_text()
        self.port = int(self.url.rpartition(":")[2])

    def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, method, url, body=None, headers=None):
        """A header that is None is left out. The response must be as the OpenAPI file says."""
        usual = {
            "Authorization": self.token and f"Bearer {self.token}",
            "Content-Type": None if body is None else "application/json",
        }
        sent = {name: value for name, value in (usual | (headers or {})).items() if value}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, url, json.dumps(body) if type(body) is dict else body, sent)
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read())
        finally:
            connection.close()
        contract.check(method, url, reply.status, reply.headers, reply.body)
        return reply

    def get(self, path, **query):
        return self.request("GET", f"{path}?{urlencode(query)}" if query else path)

    def post(self, path, body):
        return self.request("POST", path, body)

    def best(self, workload, **more):
        return self.get("/v1/best", **workload, **more).json

    def add(self, rows):
        reply = self.request(
            "POST", "/v1/records", jsonl(rows), {"Content-Type": "application/x-ndjson"}
        )
        assert reply.status == 200, reply.body
        return reply.json

    def rows(self, **query):
        return [json.loads(line) for line in self.get("/v1/records", **query).body.splitlines()]

    def wanted(self, gpu):
        return self.get("/v1/wanted", gpu=gpu).json["problems"]

    def submit(self, request):
        reply = self.post("/v1/jobs", request)
        assert reply.status in (200, 202), reply.body
        return reply.json

    def job(self, job):
        return self.get(f"/v1/jobs/{job['id']}").json

    def ended(self, job):
        eventually(lambda: self.job(job)["state"] not in ("queued", "running"))
        return self.job(job)

    def metric(self, name):
        lines = self.get("/metrics").body.decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name + " "))

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)


def read_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Reply(response.status, response.headers, response.read())
