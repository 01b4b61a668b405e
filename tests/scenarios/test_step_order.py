"""Steps are listed in the order in which their run came to them."""


def test_steps_without_an_attempt_are_listed_where_the_run_came_to_them(app, world):
    first = app.step(lambda ctx: [ctx.step("pay", lambda n: n, n=n) for n in range(11)], name="first")
    then = app.step(lambda: None, name="a_second")

    @app.workflow
    def job(flow):
        before = flow.step(then).after(flow.wait_for("go").after(flow.step(first)))
        before = flow.fail("no").after(before)
        for _ in range(10):
            before = flow.step(then).after(before)

    run = world.serve(app).start("job")
    run.signal("go")
    world.reaches(run, "failed")
    calls = [event.data["path"] for event in run.history() if event.type == "inner.recorded"]
    steps = run.steps()
    assert (len(calls), [step.path for step in steps[:12]]) == (11, ["", *calls])
    assert [step.node for step in steps[12:]] == ["go", "a_second", "fail", *(f"a_second_{n}" for n in range(2, 12))]
