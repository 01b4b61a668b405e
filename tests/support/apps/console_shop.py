"""A shop in which everything that can need a person does. The console's tests and its screenshot use it."""

import threading
import time

from ledgerwork import App, Client, Fail, Retry
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands
from support.waiting import reaches, until


class Shop:
    """`pace` is how long a step takes, in seconds. A run's input says what goes wrong in it."""

    def __init__(self, site, pace=0.0):
        self.site, self.client, self.app = site, site.client, App()
        self.mended, self.answered = False, threading.Event()
        self._declare(self.app, pace)

    def fails(self, order, fault):
        return fault in order.get("faults", "") and not self.mended

    def _declare(self, app, pace):
        @app.step(retry=Retry(max_attempts=3, backoff=max(pace, 0.001)))
        def reserve_stock(ctx, order):
            time.sleep(pace)
            if ctx.attempt == 1 and self.fails(order, "busy"):
                raise ConnectionError("the warehouse is busy")
            return {"shelf": "B-17"}

        @app.step
        def score_risk(order):
            time.sleep(1.6 * pace)
            return {"score": 0.04}

        @app.step(effect="once", timeout="30s")
        def charge(ctx, order):
            time.sleep(2 * pace)
            if ctx.attempt == 1 and self.fails(order, "silent"):
                raise TimeoutError("no answer from the provider")
            return {"id": "ch_3Pq81x", "cents": order.get("cents")}

        @charge.reconcile(settle=max(pace, 0.001), max_asks=1)
        def find_charge(order):
            time.sleep(pace)
            if self.fails(order, "down"):
                raise ConnectionError("the provider is down")
            return {"id": "ch_3Pq81x", "cents": order.get("cents")}

        @charge.compensate(retry=Retry(max_attempts=1))
        def refund(order):
            if self.fails(order, "frozen"):
                raise Fail("the account is frozen")

        @app.step
        def ship(ctx, order):
            ctx.progress("packing", {"boxes": 2})
            time.sleep(1.3 * pace)
            if self.fails(order, "carrier"):
                raise Fail("no carrier serves Svalbard")
            ctx.emit("order.shipped", order)
            return {"parcel": "3SABCD0172"}

        @app.subscriber("order.shipped", retry=Retry(max_attempts=1), effect="once")
        def email_receipt(order):
            time.sleep(pace)
            if self.fails(order, "bounce"):
                raise Fail("the mailbox is full")
            if self.fails(order, "mute"):
                raise TimeoutError("no answer from the mail server")

        def fulfil(flow):
            held, risk = flow.step(reserve_stock, order=flow.input), flow.step(score_risk, order=flow.input)
            return flow.step(ship, order=flow.input).after(flow.step(charge, order=flow.input).after(held, risk))

        app.workflow(fulfil, name="order")
        app.workflow(fulfil, name="wholesale", on_dead_end="block")

        @app.step(effect="once")
        def pay_out(terms):
            return {"id": "re_77Ka02"}

        @app.workflow
        def goodwill(flow):
            asked = flow.approval(flow.input["title"], params=flow.input["terms"], role="finance")
            return flow.step(pay_out, terms=asked)

        @app.step(effect="once", timeout="50ms")
        def transfer():
            self.answered.wait()
            return {"id": "tr_5521", "cents": 84000}

        @app.step(queue="imaging")
        def render():
            return "poster.pdf"

        @app.step
        def index(item):
            if item % 1000 == 7 and not self.mended:
                raise Fail(f"page {item} is not a PDF")
            return {"words": item * 31 % 900}

        app.workflow(lambda flow: flow.step(transfer), name="payout")
        app.workflow(lambda flow: flow.step(render), name="poster")
        app.workflow(lambda flow: flow.wait_for("paid"), name="invoice")
        app.workflow(lambda flow: flow.map(index, over=flow.input).each(on_failure="continue"), name="archive")
        app.schedule("archive", cron="0 6 1 1 *", timezone="Europe/Amsterdam", input=[1, 2], name="yearly-archive")

    def open(self, name="worker-1"):
        self.site.migrate()
        self.worker = self.site.worker(self.app, name=name, queues=["default"], poll="50ms")
        return self

    def start(self, id, faults="", workflow="order", status="succeeded"):
        run = self.client.start(workflow, {"cents": 4999} | ({"faults": faults} if faults else {}), id=id)
        reaches(run, status)
        return run

    def acting(self, identity):
        return Client(self.site.url, identity, schema=self.site.schema)

    def stage(self, kind):
        """Bring about an item of this kind in the inbox, and give the id of its run or work."""
        id = getattr(self, f"_{kind}")().id
        until(lambda: id in [item.run_id or item.work_id for item in self.client.inbox()], kind)
        return id

    def ask(self, id, title, terms):
        run = self.client.start("goodwill", {"title": title, "terms": terms}, id=id)
        reaches(run, "waiting")
        return run

    def _approval(self):
        terms = {"order": "order-1017", "cents": 24900, "to": "card ending 4242", "why": "Arrived broken.\nPhoto seen."}
        return self.ask("refund-311", "Refund €249.00 for order 1017", terms)

    def _unknown_effect(self):
        return self.start("order-1043", "silent down", status="blocked")

    def _dead_end(self):
        return self.start("wholesale-88", "carrier", "wholesale", "blocked")

    def _compensation_failed(self):
        return self.client.start("order", {"cents": 1250, "faults": "carrier frozen"}, id="order-1051")

    def _delivery_failed(self):
        return self.start("order-1054", "bounce")

    def _delivery_unknown(self):
        return self.start("order-1055", "mute")

    def _disputed_effect(self):
        run = self.start("payout-19", workflow="payout", status="blocked")
        run.resolve("transfer", {"id": "tr_5519", "cents": 84000}, note="Found in the bank's portal")
        self.answered.set()
        return run

    def _late_signal(self):
        run = self.start("invoice-640", workflow="invoice", status="waiting")
        run.signal("paid", {"cents": 4999})
        run.signal("paid", {"cents": 4999, "reference": "second payment"})
        return run

    def _parked(self):
        run = self.client.start("poster", id="poster-7")

        def die(tx):
            tx.open([run.id])
            tx.apply(run.id, commands.Claim(StepId("render"), 1))
            tx.apply(run.id, commands.TakeOver(tx.run(run.id).seq, max_crashes=1))

        self.site.engine.transact(die)
        return run

    def reported(self, id="returns-policy"):
        for identity, role in (("eve", "executor"), ("rae", "reviewer"), ("rob", "reviewer")):
            self.client.grant(identity, role)
        self.client.work(id).create("Write the returns policy")
        with self.acting("eve") as eve:
            eve.work(id).start()
            eve.work(id).report("Drafted, with a window of 30 days.")
        return self.client.work(id)

    def _disputed(self):
        work = self.reported()
        with self.acting("rae") as rae, self.acting("rob") as rob:
            rae.work(work.id).review("approve", "Clear and fair, and it matches what support already tells people.")
            rob.work(work.id).review("reject", "30 days is too long for food.")
        return work

    def _pending_human(self):
        work = self.client.work("drop-old-orders")
        work.create({"title": "Delete orders from before 2019", "rows": 48210}, risk="irreversible")
        return work
