"""Holds a response to docs/openapi.yaml."""

import json
import re
from functools import cache
from pathlib import Path

import jsonschema
import yaml

ROOT = Path(__file__).resolve().parents[2]
TEXT = (ROOT / "docs" / "openapi.yaml").read_text()
DOCUMENT = yaml.safe_load(TEXT)


def resolved(node):
    """With references followed, and no member allowed that is not described."""
    if isinstance(node, list):
        return [resolved(each) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        target = DOCUMENT
        for name in node["$ref"].split("/")[1:]:
            target = target[name]
        return resolved(target)
    closed = {"additionalProperties": False} if "properties" in node else {}
    return closed | {name: resolved(value) for name, value in node.items()}


PATHS = resolved(DOCUMENT["paths"])
OPERATIONS = [
    (method.upper(), path)
    for path, item in PATHS.items()
    for method in item
    if method != "parameters"
]


@cache
def validator(method, path, status, media_type):
    content = PATHS[path][method.lower()]["responses"][str(status)]["content"]
    return jsonschema.Draft202012Validator(content[media_type]["schema"])


def check(method, url, status, headers, body):
    media_type = headers["Content-Type"].split(";")[0]
    value = json.loads(body) if media_type == "application/json" else body.decode()
    for known_method, path in OPERATIONS:
        if known_method == method and re.fullmatch(
            re.sub("{.*}", "[^/]+", path), url.split("?")[0]
        ):
            responses = PATHS[path][method.lower()]["responses"]
            assert str(status) in responses, f"{method} {path} gave {status}: {body!r}"
            assert all(name in headers for name in responses[str(status)].get("headers", ()))
            validator(method, path, status, media_type).validate(value)
            return
    assert status in (401, 403, 404, 405) and value["error"]
