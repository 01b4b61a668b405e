import pytest

from ledgerwork import Client
from support.model_server import ModelServer


@pytest.fixture
def model():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture(params=["pydantic-ai", "openai-agents"])
def framework(request, model):
    from support.frameworks import FRAMEWORKS

    return FRAMEWORKS[request.param](model.url)


@pytest.fixture
def chat(app, site):
    """`chat(ask)` declares a function that runs the agent, starts a worker, and returns what starts a run."""

    def declare(ask, **options):
        @app.durable(**options)
        async def talk(ctx, prompt: str, pause: bool = False):
            answer = await ask(prompt)
            if pause:
                await ctx.wait_for("go")
            return answer

        site.worker(app, poll="100ms")
        return lambda prompt, **more: site.client.start(talk, {"prompt": prompt, **more})

    return declare


@pytest.fixture
def boss(site):
    """Whoever started a run cannot approve it."""
    site.client.grant("boss", "admin")
    with Client(site.url, "boss", schema=site.schema) as client:
        yield client
