"""Who may ask: those with the token, or without one anybody but another site's page in a browser."""

import base64
import ipaddress
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.routing import get_route_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from inference.server.problems import refusal

HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Basic makes a browser ask for the token, and then send it with all that the playground fetches.
CHALLENGE = {"WWW-Authenticate": 'Basic realm="Any name, and the token as the password", charset="UTF-8"'}


class Access:
    def __init__(self, app: ASGIApp, token: str | None, hosts: Collection[str]) -> None:
        self.app, self.token, self.hosts = app, token, {"localhost", *(_name(host) for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app = self.app
        if scope["type"] == "http" and get_route_path(scope) != "/health":
            try:
                headers = Headers(scope=scope)
                _require_same_site(scope["method"], headers)
                if self.token:
                    _require_token(self.token, headers)
                else:
                    self._require_known_host(headers)
            except HTTPException as error:
                app = refusal(error)
        await app(scope, receive, send_marked)

    def _require_known_host(self, headers: Headers) -> None:
        """Another site can point its own name at this address (DNS rebinding), but never has an address as its name."""
        name = _name(headers.get("host", "localhost"))
        if name in self.hosts or "*" in self.hosts:
            return
        try:
            ipaddress.ip_address(name)
        except ValueError:
            advice = "Use its address, set a token, or allow the name with --allow-host or `hosts`."
            raise HTTPException(403, f"This server does not answer to the name {name[:100]!r}. {advice}") from None


def _require_token(token: str, headers: Headers) -> None:
    scheme, _, text = headers.get("authorization", "").partition(" ")
    given = text.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        try:
            given = base64.b64decode(text).partition(b":")[2]
        except ValueError:
            given = b""
    if not secrets.compare_digest(given, token.encode()):
        raise HTTPException(401, "This server needs its token. Send `Authorization: Bearer TOKEN`.", CHALLENGE)


def _name(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or host).rstrip(".")
    except ValueError:
        return host


def _require_same_site(method: str, headers: Headers) -> None:
    """A link from another site may open a page, and that is all. Programs other than browsers send neither header."""
    if site := headers.get("sec-fetch-site"):
        is_allowed = site in ("same-origin", "none") or (method, headers.get("sec-fetch-mode")) == ("GET", "navigate")
    else:
        is_allowed = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not is_allowed:
        raise HTTPException(403, "Pages of other sites may not call this server. Call it from your own backend.")
