"""The key in a worker's environment reaches no step, and no program."""

import os
from pathlib import Path

from ledgerwork import App, Client
from ledgerwork.store.signing_keys import KEY_VARIABLE, make_key
from support.agents import script
from support.waiting import PATIENCE

app, at_import = App(), os.environ.get(KEY_VARIABLE)


@app.step
def look() -> list:
    with Client() as client:
        return [at_import, os.environ.get(KEY_VARIABLE), client._signer is not None]


READ = f"""
def seen(name):
    try: return "seed" in open(name).read()
    except OSError: return False
note([os.environ.get({KEY_VARIABLE!r}), seen("serve.key"), seen("other.key")])
"""
peek = app.agent("peek", script(READ), env={"STAGE": Path.cwd()}, cwd=Path.cwd(), sandbox=True, pass_env=[KEY_VARIABLE])
app.workflow(lambda flow: flow.step(look), name="step")
app.workflow(lambda flow: flow.step(peek), name="agent")


def test_a_step_is_not_handed_the_key_and_a_sandbox_hides_its_file_even_in_the_working_folder(site, stage):
    for name in ("serve.key", "other.key"):
        make_key(site.folder / name)
    site.spawn("workers.agents.test_signing_key:app", env={KEY_VARIABLE: "serve.key"})
    assert site.client.start("step").result(PATIENCE) == [None, None, False]
    site.client.start("agent").wait(PATIENCE)
    assert stage.notes() == ["[None, False, True]"]
