"""The user's code: steps, reconcilers, compensators and subscribers that are honest, and unlucky."""

from ledgerwork import NOT_DONE, Fail, Flake
from ledgerwork.api.codecs import Codec
from ledgerwork.core.errors import PayloadError
from simulation.clock import FLIGHT, LEASE, MOMENT
from simulation.customer import TWIN
from simulation.threads import current

FALLBACK = {"id": 0, "pick": True, "items": ["spare"]}


# The code of a step with inner steps: as written, with its calls renamed, with other amounts, and with one call less.
VERSIONS = 4


class Model(Codec):
    """Stands for a return type with validators, so each receipt waits for its validation. That changes nothing."""

    may_change_values = True

    def __init__(self):
        super().__init__()
        self.shape.has_records = True

    def adopt(self, encoded, place):
        return current().world.chance.choice([encoded, None]) if place == "receipt" else encoded

    def validate(self, encoded, place):
        thread = current()
        if thread.job and thread.job.step.id.role == "validation":
            thread.sleep(thread.world.chance.up_to(20 * MOMENT))
            if thread.world.chance.strikes("refused receipt"):
                raise PayloadError("The model refuses it.")
        return encoded


def work_with(inner, *, style="plain"):
    """A step that first calls these inner steps. None stands for a plain function."""

    def work(ctx, **inputs):
        thread = current()
        world, chance = thread.world, thread.world.chance
        with world.provider.call(thread, ctx.idempotency_key, inputs) as request:
            _call_inner(ctx, inner, style, inputs, world.code)
            if thread.job.state.graph.budget:
                ctx.spend(0.4)
            if chance.random() < 0.03:
                ctx.progress("working")
            thread.sleep(chance.up_to(10 * MOMENT))
            if ctx.cancelled or chance.strikes("verdict"):
                raise Fail(chance.choice(["thin", "wrong"]), target=chance.choice([None, None, "elsewhere"]))
            if chance.strikes("flake"):
                raise Flake("The runner is away.")
            result = _send(thread, request)
        if world.program.app.subscriptions():
            ctx.emit("news", result["id"])
        return object() if chance.strikes("unstorable result") else result

    return work


def _call_inner(ctx, inner, style, inputs, code):
    """With "twice" it makes each call twice. With "cautious" it pays another way if a function or a payment fails."""
    world = current().world
    amount = {"x": inputs.get("x"), "fee": 1 if code == 2 else 0}

    def call(name, step, payee):
        given = amount | {"to": [inputs.get("to"), inputs.get("item"), payee]}
        receipt = ctx.step(f"{name}!" if code == 1 else name, step or _look_up, **given)
        world.customer.check_receipt(ctx.run_id, receipt, given)
        return receipt

    for number, step in enumerate(inner[: -1 if code == 3 else None]):
        if style == "twice":
            first, second = (call("part", step, [number, TWIN]) for _ in range(2))
            assert first != second, "two calls have had one answer"
        elif style == "cautious" and step and step.policy.effect == "once":
            try:
                call(f"rate{number}", None, number)
                call(f"wire{number}", step, number)
            except (ConnectionError, Fail):
                call(f"card{number}", step, number)
        else:
            call(f"part{number}", step, number)


def _look_up(**_):
    world = current().world
    if world.chance.strikes("failing function"):
        raise ConnectionError("The rates are away.")
    return world.provider.fresh()


def think(**_):
    """A durable function's plain call, and a step that neither has an effect nor calls one."""
    thread = current()
    thread.sleep(thread.world.chance.up_to(30 * MOMENT))
    thread.risk("during an effect")
    return _look_up()


def stumble():
    """It has a function fail at its end, so that the function is undone, and then retried or forked."""
    if current().world.is_stormy and current().world.chance.random() < 0.7:
        raise ConnectionError("The archive is away.")


def criticise(x):
    if current().world.chance.choice([True, True, True, False]):
        raise Fail("thin")
    return {}


def plan():
    subgraph = {"nodeType": "subgraph", "graph": {"nodes": [{"nodeName": "pay0"}], "onDeadEnd": "compensate"}}
    nodes = [{"nodeName": "plain"}, {"nodeName": "pay0"} | current().world.chance.choice([{}, subgraph])]
    back = {"from": "pay0", "to": "plain", "condition": "fail", "edgeKind": "backward", "maxLoops": 1}
    edges = [] if current().world.chance.strikes("invalid plan") else [{"from": "plain", "to": "pay0"}, back]
    return {"nodes": nodes, "edges": edges, "onDeadEnd": "compensate"}


def hear(ctx, payload):
    thread = current()
    with thread.world.provider.call(thread, ctx.idempotency_key, {}) as request:
        return _send(thread, request)


def find(ctx):
    thread = current()
    if thread.world.chance.strikes("failing reconciler"):
        raise ConnectionError("The provider is away.")
    receipt = thread.world.provider.look(ctx.idempotency_key)
    _await_answer(thread)
    return receipt or NOT_DONE


def announce(ctx, receipt):
    if current().world.chance.strikes("failing hook"):
        raise ConnectionError("The catalogue is away.")
    ctx.emit("news", receipt["id"])


def undo(receipt, **inputs):
    thread = current()
    if thread.world.chance.strikes("failing compensator"):
        raise ConnectionError("The provider is away.")
    with thread.world.provider.call_to_undo(thread, receipt, inputs) as request:
        _send(thread, request)


def _send(thread, request):
    """The request goes on its way whatever then becomes of the caller."""
    world, chance = thread.world, thread.world.chance
    if chance.strikes("late request"):
        thread.sleep(chance.up_to(4 * LEASE))
    thread.risk("before an effect")
    if chance.strikes("lost request"):
        raise ConnectionError("No answer came.")
    flight = chance.up_to(FLIGHT if chance.random() < 0.3 else MOMENT)
    world.provider.send(request, flight)
    if chance.strikes("lost answer"):
        raise ConnectionError("No answer came.")
    thread.risk("during an effect")
    thread.sleep(flight)
    _await_answer(thread)
    return request.answer


def _await_answer(thread):
    if thread.world.chance.strikes("late answer"):
        thread.sleep(thread.world.chance.up_to(4 * LEASE))
    thread.risk("after an effect")
