"""Keeps out everyone but the user: other machines, and other sites in the user's own browser."""

from __future__ import annotations

import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from flask import Response, request
from werkzeug.exceptions import Forbidden

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """On loopback no token is needed, as only this machine can connect."""

    def __init__(self, host: str) -> None:
        self.token = None if is_loopback(host) else secrets.token_urlsafe(24)
        own = socket.gethostname().lower()
        self._names = {"localhost", host.lower(), own, f"{own.partition('.')[0]}.local"}

    def check(self) -> None:
        """Refuse the present request unless it is the user's."""
        # Another site can point its own name at this address, but the request then bears that name.
        host = request.headers.get("Host", "")
        if not self._is_own(_name_in(host)):
            raise Forbidden("this is not an address of this board; use the one that was printed")
        if request.headers.get("Origin", f"http://{host}").lower() != f"http://{host}".lower():
            raise Forbidden("requests from other sites are refused")
        is_from_elsewhere = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if is_from_elsewhere and request.path != "/":  # A link to the page itself is harmless.
            raise Forbidden("requests from other sites are refused")
        offered = (
            request.args.get("token", ""),
            request.cookies.get(_cookie_name(), ""),
            request.headers.get("Authorization", "").rpartition(" ")[2],
        )
        if self.token and not any(map(self._is_token, offered)):
            raise Forbidden("open the whole address that `timlcy serve` printed, with its token")

    def finish(self, response: Response) -> Response:
        """Add the headers that confine the page, and let a browser remember the token."""
        response.headers.update(_HEADERS)
        if self.token and self._is_token(request.args.get("token", "")):
            response.set_cookie(_cookie_name(), self.token, httponly=True, samesite="Strict")
        return response

    def _is_token(self, offered: str) -> bool:
        return secrets.compare_digest(offered.encode(errors="replace"), (self.token or "").encode())

    def _is_own(self, name: str) -> bool:
        if self.token is None:
            return is_loopback(name)
        return name in self._names or _address(name) is not None


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _name_in(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _cookie_name() -> str:
    """Cookies do not tell ports apart, and one board may serve two pages."""
    return f"timlcy-{request.environ['SERVER_PORT']}"
