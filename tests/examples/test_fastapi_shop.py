"""The FastAPI shop, in a real uvicorn process. The tests share it, and the last two end it."""

import json
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from uuid import uuid4

import httpx
import pytest

from support import processes
from support.databases import site_in_own_database
from support.paths import EXAMPLES
from support.waiting import PATIENCE, reaches, until

TEAPOT = {"product": "teapot", "quantity": 1}


class Shop:
    def __init__(self, site, stack):
        self.site, self._stack, self.process = site, stack, None

    def start(self):
        command = "-m", "uvicorn", "fastapi_shop:api", "--port", "0"
        self.process = self._stack.enter_context(processes.running(self.site, self.site.environment(), *command))
        self.url = self.process.says(r"running on (http://\S+)")[1]

    def visitor(self, secret=None):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        options = {"base_url": self.url, "timeout": PATIENCE, "trust_env": False}
        return self._stack.enter_context(httpx.Client(headers=headers, **options))

    def stock(self):
        return self.site.sql("SELECT stock FROM public.products")[0][0]

    def payments(self):
        return [path.read_text() for path in self.site.folder.glob("payments/*")]


@pytest.fixture(scope="module")
def shared(server_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fastapi")
    shutil.copy(EXAMPLES / "fastapi_shop.py", folder)
    with site_in_own_database(server_url, folder) as site, ExitStack() as stack:
        yield Shop(site, stack)


@pytest.fixture
def shop(shared):
    if shared.process is None or shared.process.poll() is not None:
        shared.start()
    shared.site.sql("UPDATE public.products SET stock = 10")
    shutil.rmtree(shared.site.folder / "payments", ignore_errors=True)
    return shared


@pytest.fixture
def customer(shop):
    return shop.visitor(secrets.token_hex(16))


def put(http, path, body):
    """Asks again after a 202, as the shop says to."""
    answer = until(lambda: (answer := http.put(path, json=body)).status_code != 202 and answer)
    return answer.status_code, answer.json()


def test_requests_that_are_sent_twice_take_the_stock_and_the_money_once(shop, customer):
    order = uuid4()
    assert [put(customer, f"/orders/{order}", TEAPOT) for _ in range(2)] == [(200, {"cents": 1999})] * 2
    paid, again = (put(customer, f"/orders/{order}/payment", {"token": "visa-token"}) for _ in range(2))
    assert (paid, shop.stock(), shop.payments()) == (again, 9, ["charge 1999"])
    assert shop.site.sql("SELECT payment FROM public.orders WHERE id = %s", order) == [(paid[1]["payment"],)]
    reaches(run := shop.site.client.run(str(order)), "succeeded")
    assert customer.get("/orders").json() == [{"id": str(order), "status": "succeeded"}]
    assert "visa-token" not in repr(run.history())
    assert put(customer, f"/orders/{order}", TEAPOT | {"quantity": 2})[0] == 409
    assert put(customer, f"/orders/{order}/payment", {"token": "another"})[0] == 409


def test_a_declined_card_puts_the_stock_back_and_too_large_an_order_takes_none(shop, customer):
    put(customer, path := f"/orders/{uuid4()}", TEAPOT)
    for _ in range(2):
        declined = put(customer, f"{path}/payment", {"token": "declined"})
        assert declined == (409, {"detail": "The payment did not go through."})
    sold_out = put(customer, f"/orders/{uuid4()}", TEAPOT | {"quantity": 11})
    assert (sold_out, shop.stock(), shop.payments()) == ((409, {"detail": "There is not enough in stock."}), 10, [])
    assert put(customer, f"/orders/{uuid4()}", TEAPOT | {"quantity": -1})[0] == 422


def test_a_customer_reaches_no_order_of_another(shop, customer):
    put(customer, path := f"/orders/{uuid4()}", TEAPOT)
    other = shop.visitor(secrets.token_hex(16))
    assert other.get("/orders").json() == []
    assert (put(other, path, TEAPOT)[0], put(other, f"{path}/payment", {"token": "x"})[0]) == (409, 404)
    assert other.get(f"{path}/progress").status_code == 404
    assert shop.visitor("short").get("/orders").status_code == 401
    assert shop.visitor().get("/ledgerwork/api/v1/runs").status_code == 401


def test_a_browser_follows_the_progress_with_a_token_for_that_run_alone(shop, customer):
    first, second = uuid4(), uuid4()
    for order in (first, second):
        put(customer, f"/orders/{order}", TEAPOT)
    url, browser = customer.get(f"/orders/{first}/progress").json()["url"], shop.visitor()
    with browser.stream("GET", url) as events:
        values = (json.loads(line[5:]).get("value") for line in events.iter_lines() if line.startswith("data:"))
        assert next(values) == "reserved"
        put(customer, f"/orders/{first}/payment", {"token": "visa-token"})
        assert [*values] == ["paid", None]
    assert browser.get(url.replace(str(first), str(second))).status_code == 401


def test_an_order_survives_a_kill_in_its_transaction(shop):
    secret, order, site = secrets.token_hex(16), uuid4(), shop.site
    with ThreadPoolExecutor() as thread, site.connect(autocommit=False) as holder:
        holder.execute("LOCK transactions IN SHARE MODE")  # the step stops between its write and its commit
        thread.submit(put, shop.visitor(secret), f"/orders/{order}", TEAPOT)
        until(lambda: site.sql("SELECT 1 FROM pg_locks WHERE relation = 'transactions'::regclass AND NOT granted"))
        shop.process.kill()
        shop.process.wait()
    site.sql("UPDATE queue SET due_at = now() WHERE run_id = %s", str(order))  # in place of waiting out the lease
    assert shop.stock() == 10
    shop.start()
    customer = shop.visitor(secret)
    assert put(customer, f"/orders/{order}", TEAPOT) == (200, {"cents": 1999})
    assert put(customer, f"/orders/{order}/payment", {"token": "visa-token"})[0] == 200
    assert (shop.stock(), shop.payments()) == (9, ["charge 1999"])


def test_an_open_stream_does_not_hold_up_a_shutdown(shop, customer):
    put(customer, path := f"/orders/{uuid4()}", TEAPOT)
    with shop.visitor().stream("GET", customer.get(f"{path}/progress").json()["url"]) as events:
        lines = events.iter_lines()
        next(line for line in lines if "reserved" in line)
        shop.process.terminate()
        shop.process.wait(PATIENCE)
        assert "event: end" not in [*lines], "so the browser comes back"
    assert "ERROR" not in shop.process.says("(?s).*Application shutdown complete")[0]
