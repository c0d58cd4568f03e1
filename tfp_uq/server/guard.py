"""What every request must pass: its `Host`, its `Origin`, the token if there is one, and the limit on size."""

from __future__ import annotations

import contextlib
import hmac
import ipaddress
import socket
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tfp_uq.server.wire import MOST_BYTES

_TOO_LARGE = f"A request may have at most {MOST_BYTES // 10**6} MB."
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def address_in(host: str) -> Any:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]"))


def is_loopback(host: str) -> bool:
    return host.lower() == "localhost" or bool((address := address_in(host)) and address.is_loopback)


def refusal(status: int, why: str) -> Response:
    """In TF Serving's form."""
    return JSONResponse({"error": why}, status)


class Guard:
    """Another site's page can make a browser call this service, or point its own name here. Neither gets an answer."""

    def __init__(self, app: ASGIApp, host: str, token: str | None) -> None:
        self.app, self.token = app, token
        self.names = {host.lower(), socket.gethostname().lower()} if token else set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            received += len((message := await receive()).get("body", b""))
            if received > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            is_start = message["type"] == "http.response.start"
            await send({**message, "headers": [*message["headers"], *_HEADERS]} if is_start else message)

        answer = self._instead(Request(scope)) if scope["type"] == "http" else None
        await (answer or self.app)(scope, counted, with_headers)

    def _instead(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if not (is_loopback(name) or name in self.names or (self.token and address_in(name))):
            return refusal(403, "This is not the service's host name. Use the address that it printed.")
        if request.headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "Pages of other sites may not use this service.")
        if self.token and request.scope["path"] != "/health":
            cookie = f"tfp_uq_{request.scope['server'][1]}"  # a browser sends a host's cookies to all of its ports
            if request.scope["path"] == "/" and self._is_token(request.query_params.get("token", "")):
                opened = RedirectResponse("/", 303)  # so that the token leaves the address bar
                opened.set_cookie(cookie, self.token, httponly=True, samesite="lax")
                return opened
            bearer = request.headers.get("authorization", "").partition(" ")[2]
            if not self._is_token(bearer or request.cookies.get(cookie, "")):
                return refusal(401, "Open the address that the service printed, or send `Authorization: Bearer TOKEN`.")
        return refusal(413, _TOO_LARGE) if int(request.headers.get("content-length", 0)) > MOST_BYTES else None

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), (self.token or "").encode())
