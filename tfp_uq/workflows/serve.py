"""`serve`: a study as a service, with a page where doctors judge the referred and the audited cases."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tfp_uq.errors import InputError, check_whole
from tfp_uq.io.storage import PathLike
from tfp_uq.policy.wording import caveat, percent
from tfp_uq.study.contents import StudyContents

if TYPE_CHECKING:
    from tfp_uq.server.running import Server


def serve(
    study: StudyContents,
    store: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8501,
    audit: float = 0.05,
    wait: bool = True,
) -> Server:
    """Answer TF Serving's REST call, keep every case, and check the rule's promise against doctors' verdicts.

    Args:
        store: A folder for the cases and verdicts. A later service carries on from it.
        host: Any but loopback needs a token, which is made and printed.
        port: 0 takes any free one.
        audit: The share of kept cases that doctors also judge.
        wait: Whether to run until Ctrl+C. Otherwise the service is returned while it runs.
    """
    check_whole("port", port, 0, 65535)
    if not 0 <= audit <= 1:
        raise InputError(f"--audit must be a share from 0 to 1, such as 0.05 or 5%. Received: {audit}")
    if not host.strip():
        raise InputError("--host is empty. Give an address, or 0.0.0.0 for all of this machine's.")
    if Path(store).exists() and not Path(store).is_dir():
        raise InputError(f"{store} is a file. Give --store a folder.")
    from tfp_uq.server.running import Server

    server = Server(study, Path(store), host.strip("[]"), port, audit)
    stop, token = server.service.watch.stop, server.token
    lines = [
        caveat(study.policy),
        stop and stop.text,
        f"Doctors also judge {percent(audit)} of the kept cases."
        if audit
        else "With no audit, the promise is not checked.",
        token and f"Token: {token}\nPrograms send it as `Authorization: Bearer TOKEN`. Traffic is not encrypted.",
        f"Review page: {server.url}/" + f"?token={token}" * bool(token),
        f"For programs: {server.url}/docs",
        wait and "Ctrl+C stops the service.",
    ]
    print(*filter(None, lines), sep="\n", flush=True)
    if wait:
        server.wait()
    return server
