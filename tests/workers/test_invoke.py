"""`App.invoke`, with which an integration looks after each thread and event loop that users' code runs on."""

import threading

from ledgerwork import App


class Watching(App):
    def __init__(self):
        super().__init__()
        self.seen = []

    def invoke(self, call, is_async):
        self.seen.append((is_async, threading.get_ident()))
        return call()


def test_an_inner_step_that_leaves_its_steps_thread_or_needs_a_loop_is_invoked_through_the_app(harness):
    app = Watching()

    def on_a_thread():
        return threading.get_ident()

    async def on_a_loop():
        return threading.get_ident()

    @app.step
    async def async_step(ctx):
        return await ctx.step(on_a_thread)

    @app.step
    def sync_step(ctx):
        return ctx.step(on_a_loop)

    app.workflow(lambda flow: [flow.step(async_step), flow.step(sync_step)], name="both")
    thread, loop = harness(app).client.start("both").result()
    assert {(False, thread), (True, loop)} <= {*app.seen} and len(app.seen) == 4
