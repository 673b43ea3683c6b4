"""Serves the console's files, and signs browsers in and out."""

from pathlib import Path
from typing import Literal

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from modelgate.accounts.keys import authenticate
from modelgate.accounts.scopes import get_scope
from modelgate.api.calls import new_router
from modelgate.api.context import Gate, Secret, is_admin_token
from modelgate.api.fields import Input, Output
from modelgate.api.sessions import end_session, require_own_page, start_session

STATIC = Path(__file__).parent / "static"
POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no Trusted Types policy allowed, the browser refuses to parse any string as HTML or script.
    "require-trusted-types-for 'script'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    # Checked at each load, so that an upgrade never mixes old modules with new.
    "Cache-Control": "no-cache",
}

router = new_router("", "Console", include_in_schema=False)


class SignIn(Input):
    secret: str


class Viewer(Output):
    """Chooses the pages to offer. What each may show is still the API's to say."""

    role: Literal["operator", "owner", "member", "customer"]
    name: str
    tenant_id: str | None = None


class ConsoleFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS)
        return response


def add_console(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/console/static", ConsoleFiles(directory=STATIC))


@router.get("/")
@router.get("/console/")
async def go_to_console() -> Response:
    return RedirectResponse("/console")


@router.get("/console")
async def show_console() -> Response:
    return FileResponse(STATIC / "index.html", headers=HEADERS)


@router.get("/docs")
async def show_reference() -> Response:
    return FileResponse(STATIC / "reference.html", headers=HEADERS)


@router.get("/console/session")
async def get_viewer(gate: Gate, secret: Secret) -> Viewer:
    if is_admin_token(gate, secret):
        return Viewer(role="operator", name="Operator")
    caller = await gate.db.read(authenticate, secret)
    key = await gate.db.read(get_scope, caller.tenant_id, "key", caller.key_id)
    return Viewer(
        role="owner" if caller.is_owner_key else "customer" if caller.customer_id else "member",
        name=key.name,
        tenant_id=caller.tenant_id,
    )


@router.post("/console/session")
async def sign_in(gate: Gate, request: Request, response: Response, body: SignIn) -> Viewer:
    require_own_page(request)
    viewer = await get_viewer(gate, body.secret)
    start_session(gate, request, response, body.secret)
    return viewer


@router.delete("/console/session", status_code=204)
async def sign_out(gate: Gate, request: Request, response: Response) -> None:
    await end_session(gate, request, response)
