"""The service's addresses. Their docstrings are its OpenAPI page."""

import asyncio
import dataclasses
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import fastapi
import msgspec
import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from tfp_uq import __version__
from tfp_uq.drift.promise import broken
from tfp_uq.errors import InputError, gist
from tfp_uq.policy.wording import caveat, promise
from tfp_uq.server import reading, wire
from tfp_uq.server.deciding import Answer
from tfp_uq.server.guard import Guard, refusal
from tfp_uq.server.heat import heat_map
from tfp_uq.server.review import Review, Taken
from tfp_uq.server.service import Service
from tfp_uq.server.table import csv_parts

_PAGE = Path(__file__).with_name("page")
_ONLY_OUR_OWN = {"Content-Security-Policy": "default-src 'self'; img-src 'self' data:"}
_EXAMPLE = {"instances": [{"b64": "iVBORw0KGgo...", "file": "a.png", "patient": "P17"}]}
_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}}}}
Number = Annotated[int, fastapi.Path(ge=0, lt=2**62)]
Text = Annotated[str, fastapi.Body(embed=True, max_length=wire.LONGEST_TEXT)]


def make_app(service: Service, host: str, token: str | None) -> FastAPI:
    app = FastAPIOffline(
        title="tfp-uq",
        version=__version__,
        description=f"For research only. A request may have {wire.MOST_BYTES // 10**6} MB and "
        f'{wire.MOST_INSTANCES:,} instances. An error is `{{"error": ...}}`.',
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False),
    )
    app.add_middleware(Guard, host=host, token=token)
    app.exception_handler(Taken)(lambda _, error: refusal(409, str(error)))
    app.exception_handler(InputError)(lambda _, error: refusal(400, str(error)))
    app.exception_handler(sqlite3.Error)(lambda _, error: refusal(503, f"The store cannot be used: {error}."))
    app.exception_handler(ClientDisconnect)(lambda *_: refusal(400, "The request was cut short."))
    app.exception_handler(AnyHTTPException)(lambda _, error: refusal(error.status_code, error.detail))
    app.exception_handler(RequestValidationError)(
        lambda _, error: refusal(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    )
    registry = prometheus.CollectorRegistry()
    _add_deciding(app, service, registry)
    _add_review(app, Review(service))
    _add_status(app, service, registry)
    return app


def _add_deciding(app: FastAPI, service: Service, registry: prometheus.CollectorRegistry) -> None:
    rule, policy = service.study.preprocessing, service.study.policy
    readers = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    seconds = prometheus.Histogram("tfp_uq_request_seconds", "From a request to its answer", registry=registry)

    async def answered(request: Request, *, dropped: bool) -> tuple[wire.Request, list[Answer]]:
        def submit(body: bytes) -> tuple[wire.Request, list[int], Any]:
            sent = wire.parse(body, rule, policy, is_dropped=dropped)
            cases, rows = reading.read(reading.as_dropped(sent, rule, policy) if dropped else sent, rule, policy)
            return sent, rows, service.submit(cases)

        with seconds.time():
            sent, rows, coming = await asyncio.wrap_future(readers.submit(submit, await request.body()))
            try:
                answers = await asyncio.wrap_future(coming)
            except Exception as error:
                raise HTTPException(
                    503, f"The cases were not stored, so they are not answered: {gist(error)}"
                ) from None
        return sent, [answers[row] for row in rows]

    @app.post("/v1/models/{name}/versions/{version}:predict", include_in_schema=False)
    @app.post("/v1/models/{name}:predict", openapi_extra=_BODY)
    async def predict(name: str, request: Request) -> Response:
        """TF Serving's call, under any name. Beside its content, an instance may have `file`, `patient`, `group`, its
        unit and its covariates. `image_bytes` may list the files of one bag or DICOM series."""
        sent, answers = await answered(request, dropped=False)
        replies = [answer.reply for answer in answers]
        reply: dict[str, Any] = {"predictions": replies}
        if sent.is_by_column:
            reply = {"outputs": {name: [each[name] for each in replies] for name in replies[0]}}
        return Response(msgspec.json.encode(reply), media_type="application/json")

    @app.post("/review/cases", openapi_extra=_BODY)
    async def drop(request: Request) -> dict[str, int]:
        """As `predict`, but the answers are kept from the doctor who sends the cases."""
        answers = (await answered(request, dropped=True))[1]
        return {"added": len(answers), "unreadable": sum("prediction" not in each.row for each in answers)}

    @app.get("/v1/models/{name}")
    async def model_status(name: str) -> dict[str, Any]:
        """As TF Serving gives it."""
        return {"model_version_status": [{"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK"}}]}


def _add_review(app: FastAPI, review: Review) -> None:
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.get("/review/form")(review.form)
    app.get("/review/decided")(review.decided)

    def image(content: bytes | None) -> Response:
        if content is None:
            raise HTTPException(404, "There is no such picture.")
        return Response(content, media_type="image/png" if content.startswith(b"\x89PNG") else "image/jpeg")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers=_ONLY_OUR_OWN)

    @app.post("/review/next")
    def next_case(seat: Text) -> dict[str, Any]:
        """The first of `cases` is now this seat's, and the others come next. A seat is any name for one open page."""
        return review.hand(seat)

    @app.post("/review/leave")
    def leave(seat: Text) -> None:
        """Frees the seat's case at once. Otherwise that happens two minutes after its last `next`."""
        review.leave(seat)

    @app.post("/review/cases/{number}/verdict")
    def judge(
        number: Number,
        seat: Text,
        reviewer: Text,
        given: Annotated[list[str] | None, fastapi.Body()] = None,
        note: Text = "",
    ) -> dict[str, Any]:
        """`given` lists the class, the findings or the number, and is null if the case cannot be judged."""
        return review.judge(seat, number, reviewer, given, note)

    @app.post("/review/cases/{number}/undo")
    def undo(number: Number, seat: Text, reviewer: Text) -> None:
        review.undo(seat, number, reviewer)

    @app.get("/review/cases/{number}/pictures/{position}")
    def picture(number: Number, position: Number) -> Response:
        query = "SELECT content FROM pictures WHERE case_id = ? AND position = ?"
        return image(review.store.value(query, number, position))

    @app.get("/review/cases/{number}/heat/{position}")
    def heat(number: Number, position: Number) -> Response:
        """Only once the case has a verdict."""
        return image(heat_map(review.service, number, position))


def _add_status(app: FastAPI, service: Service, registry: prometheus.CollectorRegistry) -> None:
    watch, policy = service.watch, service.study.policy
    promised = {"promise": promise(policy), "caveat": caveat(policy), "audit": service.audit}
    prometheus.ProcessCollector(registry=registry)
    for name, (meaning, value) in {
        "cases": ("Cases that this rule was given", lambda: service.counts["cases"]),
        "kept": ("Of those, the kept ones that wait for no audit", lambda: service.counts["kept"]),
        "waiting": ("Cases in the queue", lambda: service.counts["waiting"]),
        "batches": ("Batches since the start", lambda: service.counts["batches"]),
        "stopped": ("1 while every case is referred, for drift or a broken promise", lambda: watch.stop is not None),
        "drift_p_value": ("Of the test for drift", lambda: watch.drift.p_value),
        "promise_p_value": ("The least of the live check's", lambda: min([1, *(each.p_value for each in watch.risks)])),
    }.items():
        prometheus.Gauge(f"tfp_uq_{name}", meaning, registry=registry).set_function(value)

    @app.get("/status")
    async def status() -> dict[str, Any]:
        """The share kept, the test for drift, and each promised risk as the audit measures it."""
        return {
            **{name: service.counts[name] for name in ("cases", "kept", "waiting")},
            **promised,
            "cannot_be_judged": watch.unclear,
            "stopped": watch.stop and watch.stop._asdict(),
            "drift": {"p_value": watch.drift.p_value, "text": watch.drift.summary},
            "risks": [dataclasses.asdict(risk) | {"broken": bool(broken([risk]))} for risk in watch.risks],
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It needs no token. A service that refers every case is still healthy."""
        if not service.worker.is_alive():
            raise HTTPException(503, "The service has stopped answering.")
        return {"status": "ok"}

    @app.get("/metrics")
    def metrics() -> Response:
        """For Prometheus."""
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/cases.csv")
    def table() -> Response:
        """Every case's answer, `label` and `audited`. It would show a reviewer the answers, so it is not for them."""
        return StreamingResponse(csv_parts(service), media_type="text/csv; charset=utf-8")
