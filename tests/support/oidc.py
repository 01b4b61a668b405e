"""An OpenID provider on loopback, written to OpenID Connect Core and Discovery, and RFC 6749 and 7636.

It insists on a registered redirect URI, the client's method of proving itself, PKCE, and one use of each code. It can
be told to misbehave.
"""

import json
import secrets
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, RSAKey

DISCOVERY = "/.well-known/openid-configuration"


def encoded(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


def new_key():
    return ECKey.generate_key("P-256", auto_kid=True)


def signed(claims, key):
    return jwt.encode({"alg": "RS256" if key.key_type == "RSA" else "ES256", "kid": key.kid}, claims, key)


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class Provider:
    def __init__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider, self._key = self, RSAKey.generate_key(2048, auto_kid=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self.issuer = f"http://127.0.0.1:{self._server.server_port}"
        self._clients, self._people, self._codes, self._access = {}, {}, {}, {}
        self.behave()

    def behave(self):
        """`issue` makes the ID token from its claims, `keys` are published, and `answers` change others by path."""
        self.issue, self.keys = lambda claims: signed(claims, self._key), [self._key]
        self.answers, self.handed_out = {}, []

    def register(self, redirect_uri, method="client_secret_basic"):
        client_id, secret = secrets.token_hex(8), "" if method == "none" else secrets.token_urlsafe()
        self._clients[client_id] = redirect_uri, (method, client_id, secret)
        return client_id, secret

    def set_person(self, subject, **claims):
        self._people[subject] = claims | {"sub": subject}

    def authorize(self, url, sub):
        """What its page does once the person has given their password: the address that it sends the browser to."""
        asked = query_of(url)
        assert url.startswith(f"{self.issuer}/authorize?") and "openid" in asked["scope"].split()
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        assert asked["redirect_uri"] == self._clients[asked["client_id"]][0]
        self._codes[code := secrets.token_urlsafe()] = asked, self._people[sub]
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def answer(self, path, authorization, form):
        if path == DISCOVERY:
            names = {"authorization": "authorize", "token": "token", "userinfo": "userinfo", "end_session": "end"}
            endpoints = {f"{name}_endpoint": f"{self.issuer}/{path}" for name, path in names.items()}
            return 200, {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/jwks", **endpoints}
        if path == "/jwks":
            return 200, KeySet(self.keys).as_dict(private=False)
        if path == "/userinfo":
            return 200, self._access[authorization.removeprefix("Bearer ")]
        return self._token(authorization, form) if path == "/token" else (404, {})

    def _token(self, authorization, form):
        if authorization:
            proof = "client_secret_basic", *b64decode(authorization.removeprefix("Basic ")).decode().split(":")
        else:
            secret = form.get("client_secret", "")
            proof = "client_secret_post" if secret else "none", form["client_id"], secret
        if proof != self._clients[proof[1]][1]:
            return 401, {"error": "invalid_client"}
        asked, person = self._codes.get(form["code"], ({}, None))
        given = {"client_id": proof[1], "redirect_uri": form["redirect_uri"]}
        given["code_challenge"] = encoded(sha256(form["code_verifier"].encode()).digest())
        if form["grant_type"] != "authorization_code" or not given.items() <= asked.items():
            return 400, {"error": "invalid_grant"}
        del self._codes[form["code"]]
        self._access[access := secrets.token_urlsafe()], now = person, int(time.time())
        claims = {"iss": self.issuer, "aud": proof[1], "iat": now, "exp": now + 300, "nonce": asked["nonce"]}
        id_token = self.issue(person | claims | {"at_hash": encoded(sha256(access.encode()).digest()[:16])})
        self.handed_out += [access, id_token]
        return 200, {"access_token": access, "token_type": "Bearer", "expires_in": 300, "id_token": id_token}

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, path = self.server.provider, urlsplit(self.path).path
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
        status, body = provider.answer(path, self.headers.get("authorization"), form)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(provider.answers.get(path, lambda body: body)(body)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
