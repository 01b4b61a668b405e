"""A caller who tries every route, console page and MCP tool that the app has, and so also those that are added."""

import re
from base64 import urlsafe_b64decode

from fastapi.routing import iter_route_contexts

from ledgerwork.interfaces.console.router import pages
from ledgerwork.interfaces.mcp.tools import HINTS
from support.browser import Person

_CURSOR = re.compile(r'(?:"next":"|after=)([\w-]+)')


class Caller:
    def __init__(self, web, role, **terms):
        token = web.token("casey", role, **terms)
        self.web, self.person = web, Person(web).sign_in(token)
        self.http = web.mcp_http()
        self.headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        self.person.http.portal = self.http.portal  # one event loop, and one start of the app

    def api(self, method, path, body=None, **params):
        return self.http.request(method, f"/api/v1{path}", json=body, params=params, headers=self.headers)

    def tool(self, name, **arguments):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return self.http.post("/mcp", json=body, headers=self.headers)

    def form(self, path, **fields):
        return self.person.post(path, data={"proof": self.person.proof, **fields})

    def paged(self, path, **params):
        """All of a list, an item at a time."""
        items = (page := self.api("GET", path, limit=1, **params).json())["items"]
        while page["next"]:
            items += (page := self.api("GET", path, limit=1, after=page["next"], **params).json())["items"]
        return items

    def reads(self, run_ids, schedule, work):
        """Each answer to each request that reads, by where it is from. Cursors are decoded."""
        for where, answer in self._reads(run_ids, schedule, work):
            assert answer.status_code < 500, where
            cursors = (urlsafe_b64decode(cursor + "==").decode() for cursor in _CURSOR.findall(answer.text))
            yield where, answer, " ".join([answer.text, *cursors, *answer.headers.values()])

    def _reads(self, run_ids, schedule, work):
        for route in iter_route_contexts(self.web.app.routes):
            path = route.path_format
            if "GET" not in (route.methods or ()) or path.endswith("openapi.json"):
                continue
            ids = run_ids if "/runs/{" in path else [schedule] if "/schedules/{" in path else [work]
            takes = {parameter.name for parameter in route.dependant.query_params}
            params = {name: value for name, value in {"limit": 1, "wait": 0}.items() if name in takes}
            is_page = not (path.startswith("/api/") or path == "/metrics")
            for id in ids:
                address = re.sub(r"{\w+}", id, path, count=1).replace("{name}", "log" if "streams" in path else "note")
                if is_page:
                    yield address, self.person.http.get(address, params={"node": "approval", "q": id[:3]})
                    continue
                yield address, (answer := self.http.get(address, params=params, headers=self.headers))
                while "limit" in params and (after := answer.json().get("next")):
                    answer = self.http.get(address, params={"limit": 20, "after": after}, headers=self.headers)
                    yield address, answer
        for tool in (tool for tool, hints in HINTS.items() if hints.read_only_hint):
            name = next((name for name in ("run", "id", "work") if name in tool.__annotations__), None)
            for id in run_ids if name in ("run", "id") else [work]:
                yield tool.__name__, self.tool(tool.__name__, **({name: id} if name else {}))


def changing_pages():
    return [path for method, path in pages.roles if method == "POST" and not path.startswith("/sign-")]
