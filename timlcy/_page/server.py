"""Serves the page with waitress, while this thread answers the frames."""

from __future__ import annotations

import ctypes
import logging
import socket
import threading

from waitress.server import create_server

from timlcy._page.app import make_app
from timlcy._page.guard import Guard
from timlcy._page.station import Station
from timlcy._support import checks, limits
from timlcy._support.errors import ArgumentError
from timlcy._support.progress import say

_THREADS = 6
_MMAP_THRESHOLD, _MOST_ARENAS = -3, -8  # glibc's numbers for these options of malloc.
_IDLE_SECONDS = 30  # After which a connection that neither sends nor reads is closed.
_HELD_BYTES = 2**18  # Of one request or reply. The rest waits in a temporary file.


def serve(station: Station, host: str, port: int) -> None:
    """Run until interrupted. The page stays up after its source has ended."""
    _share_one_heap()
    guard, listener = Guard(host), _listener(host, checks.integer("the port", port, 0, 65535))
    logging.getLogger("waitress.queue").setLevel(
        logging.ERROR
    )  # It warns whenever a request waits.
    # Waitress reads requests and writes replies in one thread of its own, so a slow client holds
    # no worker.
    server = create_server(
        make_app(station, guard),
        sockets=[listener],
        threads=_THREADS,
        connection_limit=limits.PAGE_CONNECTIONS,
        channel_timeout=_IDLE_SECONDS,
        cleanup_interval=_IDLE_SECONDS // 6,
        max_request_body_size=2 * limits.UPLOAD_BYTES,  # Below this, the page's own error is sent.
        inbuf_overflow=_HELD_BYTES,
        outbuf_overflow=_HELD_BYTES,
        asyncore_use_poll=True,
        log_socket_errors=False,
        ident="timlcy",
    )
    serving = threading.Thread(target=server.run, name="timlcy page", daemon=True)
    serving.start()
    say(f"The page is at {_address(host, listener.getsockname()[1], guard.token)}")
    try:
        station.watch()
        serving.join()
    finally:
        station.teacher.stop.set()


def _share_one_heap() -> None:
    """Have glibc give freed memory back. Each thread would else keep all that its lesson took."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MOST_ARENAS, 1)
        set_option(_MMAP_THRESHOLD, 2**19)


def _listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, UnicodeError) as error:
        raise ArgumentError(
            f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}. Choose "
            "another --port, or a --host that is this board's."
        ) from None


def _address(host: str, port: int, token: str | None) -> str:
    """The address to open. A board that listens everywhere is found by its name."""
    if host in ("", "0.0.0.0", "::"):
        host = f"{socket.gethostname().partition('.')[0]}.local"
    start = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    return f"{start}?token={token}" if token else start
