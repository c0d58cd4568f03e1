"""Uvicorn on a thread of its own, with the store that only it may serve."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from pathlib import Path
from typing import Self

import filelock
import uvicorn

from tfp_uq.errors import InputError
from tfp_uq.server.app import make_app
from tfp_uq.server.guard import address_in, is_loopback
from tfp_uq.server.service import Service
from tfp_uq.server.store import FILE, Store
from tfp_uq.study.contents import StudyContents


class Server:
    """A running service. `close` it, or use it in a `with` block.

    Attributes:
        url: Of the review page.
        token: What other machines must send. None on loopback.
    """

    def __init__(self, study: StudyContents, folder: Path, host: str, port: int, audit: float) -> None:
        with contextlib.ExitStack() as opened:
            listener = opened.enter_context(_bound(host, port))
            folder.mkdir(0o700, parents=True, exist_ok=True)
            try:
                opened.enter_context(filelock.FileLock(folder / f"{FILE}.lock", timeout=0, thread_local=False))
            except filelock.Timeout:
                raise InputError(f"Another service is using the store {folder}.") from None
            store = opened.enter_context(contextlib.closing(Store(folder, study)))
            self.service = opened.enter_context(contextlib.closing(Service(study, store, audit)))
            self.token = None if is_loopback(host) else store.token()
            name = socket.gethostname() if getattr(address_in(host), "is_unspecified", False) else host
            self.url = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
            app = make_app(self.service, host, self.token)
            options = {"log_level": "warning", "lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 10}
            self._uvicorn = uvicorn.Server(uvicorn.Config(app, http="httptools", proxy_headers=False, **options))  # type: ignore[arg-type]
            listener.listen(self._uvicorn.config.backlog)
            self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)
            self._thread.start()
            self._opened = opened.pop_all()

    def wait(self) -> None:
        """Until Ctrl+C."""
        with contextlib.suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                time.sleep(0.5)
        self.close()

    def close(self) -> None:
        """Requests that have begun are answered first."""
        self._uvicorn.should_exit = True
        self._thread.join()
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that nobody waits on a service that is still loading."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name != "nt")
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InputError(f"Cannot listen on {host}, port {port} ({error.strerror}). Change --port or --host.") from None
    return listener
