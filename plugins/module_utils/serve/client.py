"""Requests to a server on loopback. No proxy setting applies to them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from ..errors import RigError

# A busy server queues the request, and must not be taken for a dead one.
PATIENCE_S = 600


class RefusedError(RigError):
    """The server is up, and gave an error status."""


@contextmanager
def request(
    port: int, path: str, body: dict[str, Any] | None = None, timeout_s: float = PATIENCE_S
) -> Iterator[HTTPResponse]:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=timeout_s)) as connection:
            payload = json.dumps(body) if body else None
            connection.request("POST" if body else "GET", path, payload, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                if response.status != 200:
                    said = response.read(300).decode(errors="replace")
                    raise RefusedError(f"{path} gave status {response.status}: {said}")
                yield response
    except (OSError, HTTPException, ValueError) as error:
        raise RigError(f"{path} gave no usable reply: {error}") from error


def models_at(port: int) -> list[str] | None:
    """The models that a server offers, or None while it is not up."""
    try:
        with request(port, "/v1/models", timeout_s=5) as response:
            return [model["id"] for model in json.load(response).get("data") or []]
    except RigError:
        return None
