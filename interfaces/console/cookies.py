"""The console's cookies: the session secret, and a one-time notice of what has just been done.

Against cross-site request forgery, each form carries a proof: an HMAC of the secret, which another site cannot read.
Before sign-in the secret identifies nobody, and serves only for that proof.
"""

import hmac
from urllib.parse import quote, unquote

from fastapi import Request, Response

from ledgerwork.core.names import shorten
from ledgerwork.engine.operations.signins import LIFETIME_SECONDS
from ledgerwork.interfaces.http.problems import Problem

SECRET, _NOTICE = "ledgerwork", "ledgerwork_notice"
_LONGEST_NOTICE = 280  # characters, which still fit a cookie when each takes twelve bytes


def proof(secret: str, of: str = "form") -> str:
    return hmac.new(secret.encode(), of.encode(), "sha256").hexdigest()


def _proves(given: str, secret: str, of: str = "form") -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(), proof(secret, of).encode())


def check_form(request: Request, given: str) -> None:
    """A neighbouring host or port can plant a cookie, so `Sec-Fetch-Site` is checked too."""
    ours = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (ours and _proves(given, request.cookies.get(SECRET, ""))):
        raise Problem(403, "This form is from another site or an earlier sign-in. Reload the page, and send it again.")


def _set(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    # Behind a proxy that ends TLS, only the browser may know that it is used. Lax keeps inbound links working.
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="lax")


def keep_secret(request: Request, response: Response, secret: str) -> None:
    _set(request, response, SECRET, secret, LIFETIME_SECONDS)


def leave_notice(request: Request, response: Response, text: str) -> None:
    text = shorten(text, _LONGEST_NOTICE)
    _set(request, response, _NOTICE, f"{proof(request.cookies[SECRET], 'notice ' + text)}.{quote(text, safe='')}", 60)


def notice(request: Request) -> str | None:
    given, _, text = request.cookies.get(_NOTICE, "").partition(".")
    return unquote(text) if _proves(given, request.cookies.get(SECRET, ""), "notice " + unquote(text)) else None


def drop_notice(response: Response) -> None:
    response.delete_cookie(_NOTICE)
