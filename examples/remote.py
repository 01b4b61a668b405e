"""A workflow whose steps run in Node. docs/interfaces/remote-workers.md says how to run it."""

from ledgerwork import App, Flow, Retry

app = App()


@app.remote(queue="node", retry=Retry(max_attempts=3), timeout="30s")
def slugify(title: str): ...


@app.remote(queue="node", effect="once", reconcile=True, retry=Retry(max_attempts=3))
def announce(slug: str): ...


@app.workflow
def post(flow: Flow):
    return flow.step(announce, slug=flow.step(slugify, title=flow.input["title"]))
