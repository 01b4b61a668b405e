"""The web app of a test's site: called in this process, or served on a loopback port."""

from contextlib import ExitStack

from starlette.testclient import TestClient

from ledgerwork.engine.operations import tokens
from ledgerwork.engine.operations.tokens import Principal
from ledgerwork.interfaces.http.app import create_app
from ledgerwork.interfaces.http.server import running


class Web:
    def __init__(self, site):
        site.migrate()
        self.site, self.app = site, create_app(site.client)
        self.service = self.app.state.service
        self._ending = ExitStack()

    def token(self, identity, role, **terms):
        return tokens.create(self.site.engine, identity, role, **terms)[0]

    def http(self, identity=None, role=None, **terms):
        """An in-process HTTP client with a new bearer token, or without arguments, with none."""
        headers = {"Authorization": f"Bearer {self.token(identity, role, **terms)}"} if role else {}
        return TestClient(self.app, headers=headers)

    def keep_open(self, http):
        """For a client of many requests, which would otherwise start an event loop for each."""
        self._ending.enter_context(http)

    def serve(self):
        """The URL of a real server, on a thread."""
        return self._ending.enter_context(running(self.app)).url

    def client_for(self, identity):
        return self.service.client_for(Principal("0" * 16, identity, "operator", ()))

    def close(self):
        self._ending.close()
        self.app.state.receiver.close()
        self.service.probe.close()
