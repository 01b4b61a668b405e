"""Work graphs in a line: `a>b` is a success edge, `b<a` leads back from b to a, and `a!b` is a forward fail edge."""

import json
import re

from ledgerwork import Fail


def document(text, name="team", nodes=None, **fields):
    """A fail edge may end in `:reason` and `*maxLoops`. `nodes` has further fields, by node."""
    names, edges = {}, []
    for word in text.split():
        start, kind, end, reason, most = re.fullmatch(r"(\w+)(?:([<>!])(\w+)(?::(\w+))?(?:\*(\d+))?)?", word).groups()
        names |= dict.fromkeys(filter(None, [start, end]))
        edge = {"from": start, "to": end} | ({} if kind == ">" else {"condition": "fail"})
        edge |= {"edgeKind": "backward"} if kind == "<" else {}
        edge |= ({"failReason": reason} if reason else {}) | ({"maxLoops": int(most)} if most else {})
        edges += [edge] if kind else []
    listed = [{"nodeName": each} | (nodes or {}).get(each, {}) for each in names]
    return {"name": name, "nodes": listed, "edges": edges} | fields


def subgraph(graph):
    return {"nodeType": "subgraph", "graph": graph}


def save(folder, graph):
    path = folder / f"{graph['name']}.json"
    path.write_text(json.dumps(graph))
    return path


class Crew:
    """Steps that give `name.visit`, after first raising whatever their script holds, one to a call."""

    def __init__(self, app, names, **scripts):
        self.calls, self.told, self.upstream = [], [], {}
        for name in names.split():
            app.step(self._member(name, list(scripts.get(name, ()))), name=name)

    def _member(self, name, script):
        def member(ctx, upstream):
            self.calls.append(name)
            self.upstream[name] = upstream
            self.told += [(name, *ctx.remediation[:3])] if ctx.remediation else []
            if script and (error := script.pop(0)):
                raise Fail(error) if isinstance(error, str) else error
            return f"{name}.{ctx.visit}"

        return member

    @property
    def order(self):
        return " ".join(self.calls)
