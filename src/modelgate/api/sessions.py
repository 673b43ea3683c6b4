"""A browser's session: a cookie that stands in for a key, on calls that the console's own pages make."""

import secrets

import msgspec
from cryptography.fernet import InvalidToken
from fastapi import Request, Response

from modelgate.errors import Forbidden, Unauthorized
from modelgate.gateway import Gateway
from modelgate.store.receipts import find_receipt, keep_receipt, receipt_key

COOKIE = "modelgate_session"
CONSOLE_HEADER = "x-model-gate-console"
# Far shorter than the life of the receipt that records a sign-out.
SESSION_SECONDS = 12 * 3600


class Session(msgspec.Struct):
    """Sealed into the cookie. Its secret is checked at every call, so revoking the key ends the session."""

    id: str
    secret: str
    expires_at: float

    @property
    def sign_out_key(self) -> str:
        return receipt_key("console", "sign-out", self.id)


def start_session(gate: Gateway, request: Request, response: Response, secret: str) -> None:
    session = Session(secrets.token_urlsafe(16), secret, gate.clock() + SESSION_SECONDS)
    # Behind a proxy that ends TLS, only the browser knows that it speaks HTTPS.
    is_https = request.headers.get("origin", "").startswith("https://")
    token = gate.vault.seal(msgspec.json.encode(session)).decode()
    response.set_cookie(COOKIE, token, SESSION_SECONDS, secure=is_https, httponly=True, samesite="strict")


async def read_session(gate: Gateway, request: Request) -> Session:
    require_own_page(request)
    ended = Unauthorized("session_ended", "This session has ended. Sign in again.")
    try:
        session = msgspec.json.decode(gate.vault.open(request.cookies.get(COOKIE, "").encode()), type=Session)
    except (InvalidToken, msgspec.DecodeError):
        raise ended from None
    signed_out = await gate.db.read(find_receipt, session.sign_out_key, gate.clock())
    if signed_out or session.expires_at <= gate.clock():
        raise ended
    return session


async def end_session(gate: Gateway, request: Request, response: Response) -> None:
    """Recorded, so that a copy of the cookie stops working too."""
    session = await read_session(gate, request)
    await gate.db.write(keep_receipt, session.sign_out_key, gate.clock())
    response.delete_cookie(COOKIE, httponly=True, samesite="strict")


def require_own_page(request: Request) -> None:
    """SameSite alone lets in other ports and sibling domains.

    No other origin can add the console's header, as the gateway grants no CORS preflight. A download is a plain link,
    which cannot carry it either, and changes nothing.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_own = site in ("same-origin", "none")
    else:  # Browsers do not send it over plain HTTP, but to loopback.
        is_own = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not is_own or (request.method != "GET" and CONSOLE_HEADER not in headers):
        raise Forbidden("cross_site_request", "A console session works only from the console's own pages.")
