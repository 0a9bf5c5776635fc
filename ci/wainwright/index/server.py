"""Runs the web server for a site."""

import contextlib
import socket
import threading
from collections.abc import Iterator

from wainwright.errors import WainwrightError
from wainwright.index.storage import open_storage


@contextlib.contextmanager
def served(to: str, *, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Serves a site from any storage, by default on a free loopback port, and yields its URL."""
    import uvicorn

    from wainwright.index.app import make_app

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise WainwrightError(f"cannot listen on {host} port {port}: {error}") from None
    # A response leaves as two writes, and the second would otherwise wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, open_storage(to) as storage:
        config = uvicorn.Config(
            make_app(storage), log_config=None, lifespan="off", timeout_graceful_shutdown=5
        )
        server = uvicorn.Server(config)
        # The socket is already listening, so a client that comes early waits in its queue.
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"[{host}]" if family == socket.AF_INET6 else host
        url = f"http://{address}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
