"""Talking to the provider: discovery, the authorization code flow with PKCE, and the checks of its ID token.

Its keys are fetched for each sign-in, so a new key works at once and a withdrawn one stops at once.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
import msgspec
from authlib.common.urls import add_params_to_uri
from authlib.integrations.base_client import OAuthError
from authlib.integrations.httpx_client import OAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from ledgerwork.core.names import shorten
from ledgerwork.interfaces.console.oidc import claims
from ledgerwork.interfaces.console.oidc.attempts import Attempt
from ledgerwork.interfaces.console.oidc.settings import SECRET_VARIABLE, Settings, is_loopback, is_private
from ledgerwork.interfaces.http.problems import Problem

log = logging.getLogger("ledgerwork.server")

_TIMEOUT_SECONDS = 10
_METADATA_SECONDS = 300
# How far the provider's clock may be from ours.
_LEEWAY_SECONDS = 60
# Anyone can begin a sign-in. If the provider hangs, these are all the server's threads that wait for it.
_MOST_AT_ONCE = 12
# Only those with a public key, whatever the provider lists: not `none`, and none that the client's secret could forge.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA", "Ed25519"]


class _Metadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    end_session_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()


class Provider:
    """Its methods wait for the network, and raise a `Problem` that a person can be shown."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._secret = settings, os.environ.get(SECRET_VARIABLE, "").strip() or None
        self._known: tuple[float, _Metadata] | None = None
        self._places = threading.BoundedSemaphore(_MOST_AT_ONCE)
        # The environment's proxy and certificates are for other hosts.
        outside = not is_loopback(settings.issuer)
        self._options: dict[str, Any] = {"timeout": _TIMEOUT_SECONDS, "trust_env": outside}
        self._options["verify"] = httpx2.create_ssl_context()

    def authorization_url(self, attempt: Attempt, *, ask_again: bool) -> str:
        """With `ask_again`, the provider is asked not to rely on a session that it has with this browser."""
        with self._talking() as metadata, self._client(metadata) as client:
            more = {"nonce": attempt.nonce} | ({"prompt": "login"} if ask_again else {})
            url = metadata.authorization_endpoint
            return client.create_authorization_url(url, attempt.state, attempt.verifier, **more)[0]

    def sign_out_url(self) -> str | None:
        with self._talking() as metadata:
            url = metadata.end_session_endpoint
            return url and add_params_to_uri(url, {"client_id": self.settings.client_id})

    def redeem(self, code: str, attempt: Attempt) -> list[dict[str, Any]]:
        """The claims of the ID token and, if those are not enough, of the provider's user info. No token is kept."""
        with self._talking() as metadata, self._client(metadata) as client:
            given = client.fetch_token(
                metadata.token_endpoint, grant_type="authorization_code", code=code, code_verifier=attempt.verifier
            )
            found = [self._check(given, KeySet.import_key_set(self._get(metadata.jwks_uri)), attempt)]
            if metadata.userinfo_endpoint and not claims.are_enough(found[0], self.settings):
                found.append(self._get(metadata.userinfo_endpoint, Authorization=f"Bearer {given['access_token']}"))
                if found[1].get("sub") != found[0]["sub"]:
                    raise Problem(401, "The provider's user info is about someone else than its ID token.")
            return found

    def _check(self, given: dict[str, Any], keys: KeySet, attempt: Attempt) -> dict[str, Any]:
        issuer, client_id = self.settings.issuer, self.settings.client_id
        expected = {"nonce": attempt.nonce, "client_id": client_id, "access_token": given.get("access_token")}
        try:
            registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
            token = jwt.decode(given.get("id_token") or "", keys, registry=registry)
            options: Any = {"iss": {"essential": True, "value": issuer}, "sub": {"essential": True}}
            options |= {"aud": {"essential": True, "value": client_id}, "exp": {"essential": True}}
            CodeIDToken(token.claims, token.header, options, expected).validate(leeway=_LEEWAY_SECONDS)
        except (JoseError, ValueError, TypeError) as error:
            why = shorten(str(error).rstrip(": ."), 200) if isinstance(error, JoseError) else "it is malformed"
            raise Problem(401, f"The provider's ID token is refused ({why}).") from None
        return token.claims

    def _client(self, metadata: _Metadata) -> OAuth2Client:
        methods = metadata.token_endpoint_auth_methods_supported
        only_post = "client_secret_post" in methods and "client_secret_basic" not in methods
        return OAuth2Client(
            self.settings.client_id,
            self._secret,
            "none" if not self._secret else "client_secret_post" if only_post else "client_secret_basic",
            scope=" ".join(dict.fromkeys(["openid", *self.settings.scopes])),
            redirect_uri=self.settings.redirect_uri,
            code_challenge_method="S256",
            **self._options,
        )

    def _get(self, url: str, **headers: str) -> Any:
        answer = httpx2.get(url, headers=headers, **self._options).raise_for_status()
        return msgspec.json.decode(answer.content, type=dict[str, Any])

    @contextmanager
    def _talking(self) -> Iterator[_Metadata]:
        if not self._places.acquire(blocking=False):
            raise Problem(503, "Too many sign-ins are waiting for the provider. Try again in a moment.")
        try:
            yield self._metadata()
        except OAuthError as error:
            advice = f" Check `client_id` and {SECRET_VARIABLE}." if error.error == "invalid_client" else " Try again."
            raise Problem(401, f"The provider refused the sign-in ({shorten(str(error.error), 80)}).{advice}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, JoseError, ValueError, TypeError, KeyError) as error:
            log.error("The provider %s cannot be used. %s: %s", self.settings.issuer, type(error).__name__, error)
            raise Problem(502, "The provider does not answer as it should. The server's log says more.") from None
        finally:
            self._places.release()

    def _metadata(self) -> _Metadata:
        if self._known and time.monotonic() < self._known[0]:
            return self._known[1]
        issuer = self.settings.issuer
        found = msgspec.convert(self._get(f"{issuer.rstrip('/')}/.well-known/openid-configuration"), _Metadata)
        if found.issuer != issuer:
            raise ValueError(f"It calls itself {found.issuer!r}, and `issuer` must be exactly that.")
        for name in (name for name in found.__struct_fields__ if name.endswith(("_endpoint", "_uri"))):
            if (url := getattr(found, name)) is not None and not is_private(url):
                raise ValueError(f"Its {name} is no https:// address.")
        self._known = time.monotonic() + _METADATA_SECONDS, found
        return found
