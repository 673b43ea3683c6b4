"""Puts the routes together."""

from importlib.metadata import version

from fastapi import FastAPI
from sqlalchemy import select

from modelgate.api import (
    account,
    admin,
    admin_jobs,
    callbacks,
    events,
    faces,
    job_comparison,
    job_results,
    job_tables,
    jobs,
    metrics,
    requests,
    scopes,
    statements,
    usage,
    webhooks,
)
from modelgate.api.description import finish_description, operation_id
from modelgate.api.live.routes import describe_live_routes
from modelgate.api.refusals import Error, render_refusals
from modelgate.api.tracing import Tracing
from modelgate.gateway import Gateway
from modelgate.store.worker import Worker
from modelgate.telemetry import CallSpans

API_ROUTERS = (
    account.router,
    *scopes.routers,
    jobs.router,
    job_comparison.router,
    job_results.router,
    job_tables.router,
    *faces.routers,
    requests.router,
    *callbacks.routers,
    *events.routers,
    admin.router,
    admin_jobs.router,
    usage.router,
    usage.admin_router,
    statements.router,
    statements.admin_router,
    webhooks.router,
)


def make_app(gate: Gateway, worker: Worker, serves_api: bool) -> FastAPI:
    """Without `serves_api`, only what watches over a process is served."""
    app = FastAPI(
        title="Model Gate",
        version=version("model-gate"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": Error}},
        generate_unique_id_function=operation_id,
        # FastAPI's own would export queries, which can hold a key, and exceptions' messages.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.gate, app.state.worker = gate, worker
    if gate.tracer:
        app.add_middleware(CallSpans, tracer=gate.tracer)
    app.add_middleware(Tracing, metrics=gate.metrics)
    render_refusals(app)

    @app.get("/healthz", tags=["Operations"])
    async def check_health() -> dict[str, bool]:
        """200 when the gateway can reach its database."""
        await gate.db.read(lambda conn: conn.scalar(select(1)))
        return {"ok": True}

    app.include_router(metrics.router)
    for router in API_ROUTERS if serves_api else ():
        app.include_router(router)
    if serves_api:
        describe_live_routes(app)
    finish_description(app)
    return app
