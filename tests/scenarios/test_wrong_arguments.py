from decimal import Decimal

import pytest

from ledgerwork import Budget, UsageError


def test_an_argument_of_the_wrong_type_is_refused_and_records_nothing(world, app):
    app.workflow(lambda flow: flow.wait_for("go"), name="held")
    run = world.serve(app).start("held")
    world.reaches(run, "waiting")
    events = len(run.history())
    for verb in (run.cancel, run.retry, run.fork, run.approve, lambda node: run.resolve(node, "paid")):
        for wrong in (1, ["go"]):
            with pytest.raises(UsageError):
                verb(wrong)
    assert len(run.history()) == events


@pytest.mark.parametrize("cost", [10**400, Decimal("sNaN"), float("nan"), -1], ids=["huge", "snan", "nan", "negative"])
def test_a_cost_that_is_out_of_range_is_refused(cost):
    with pytest.raises(UsageError, match="from 0 to a trillion"):
        Budget(cost=cost)
