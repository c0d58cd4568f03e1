"""A search across processes, with Keras Tuner's protocol and its `KERASTUNER_*` variables."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from tfp_uq.errors import InputError
from tfp_uq.io.progress import log
from tfp_uq.tuning.keras_tuner_private import remote_oracle, serve_oracle
from tfp_uq.tuning.oracle import Oracle


def role() -> str:
    """`"alone"`, `"chief"` or `"worker"`."""
    name = os.environ.get("KERASTUNER_TUNER_ID")
    if (name is None) != ("KERASTUNER_ORACLE_PORT" not in os.environ):
        raise InputError("A search across processes needs both KERASTUNER_TUNER_ID and KERASTUNER_ORACLE_PORT.")
    return "alone" if name is None else "chief" if "chief" in name else "worker"


def address() -> str:
    """Loopback unless told otherwise: the port has no authentication."""
    return f"{os.environ.setdefault('KERASTUNER_ORACLE_IP', '127.0.0.1')}:{os.environ['KERASTUNER_ORACLE_PORT']}"


def patience() -> float:
    """Seconds of silence after which a worker counts as lost."""
    return float(os.environ.get("TFP_UQ_WORKER_TIMEOUT", "60"))


def serve(oracle: Oracle) -> None:
    """Hand out trials until no worker is left. Keras Tuner's own server waits for a lost one for ever."""
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    serve_oracle(oracle, server)
    try:
        server.add_insecure_port(address())
    except RuntimeError:
        raise InputError(f"Cannot listen on {address()}. Is the port in use?") from None
    server.start()
    log.info(f"Waiting for workers on {address()}.")
    give_up = time.monotonic() + 10 * patience()
    try:
        while oracle.tuner_ids or not (oracle.heard or oracle.is_spent or time.monotonic() > give_up):
            time.sleep(0.2)
            oracle.drop_silent_workers(patience())
    finally:
        server.stop(grace=1).wait()


@contextlib.contextmanager
def connected(local: Oracle) -> Iterator[Any]:
    """The chief's oracle, for a worker."""
    target = address()
    client = remote_oracle(local, grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]), 5 * patience())
    try:
        yield client
    except grpc.RpcError:
        raise InputError(f"The chief at {target} does not answer. Has its search ended?") from None


@contextlib.contextmanager
def heartbeat(oracle: Any, trial_id: str) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        with contextlib.suppress(grpc.RpcError):
            while not done.wait(patience() / 10):
                oracle.get_trial(trial_id)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
