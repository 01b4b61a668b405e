"""The Django shop, in real `manage.py` processes."""

import secrets
import shutil
import socket
from functools import partial
from uuid import uuid4

import httpx
import pytest

from support import processes
from support.databases import site_in_own_database
from support.paths import EXAMPLES
from support.waiting import PATIENCE


@pytest.fixture
def shop(server_url, tmp_path):
    with site_in_own_database(server_url, shutil.copytree(EXAMPLES / "django_shop", tmp_path / "shop")) as site:
        env = {name: value for name, value in site.environment().items() if not name.startswith("LEDGERWORK_")}
        env |= {"DATABASE_URL": site.url, "SECRET_KEY": secrets.token_hex()}
        site.manage = partial(processes.run, site, env, "manage.py")
        site.running = partial(processes.running, site, env, "manage.py")
        yield site


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_an_order_that_is_sent_twice_is_shipped_once(shop):
    shop.manage("migrate")
    address = f"127.0.0.1:{free_port()}"
    with (
        shop.running("ledgerwork", "dev", "shop.workflows:app", "--port", "0") as dev,
        shop.running("runserver", address, "--noreload") as server,
        httpx.Client(base_url=f"http://{address}/orders", timeout=PATIENCE, trust_env=False) as http,
    ):
        server.says("Quit the server")
        dev.says("is ready")
        order, large = str(uuid4()), str(uuid4())
        assert [http.put(order, data={"product": "teapot", "quantity": 2}).status_code for _ in range(2)] == [202, 200]
        assert http.put(large, data={"product": "teapot", "quantity": -1}).status_code == 400
        http.put(large, data={"product": "teapot", "quantity": 11})
        for id, status in ((order, "shipped"), (large, "sold_out")):
            shop.client.run(f"order-{id}").result(PATIENCE)
            assert http.get(id).json() == {"status": status}
    assert shop.sql("SELECT stock FROM public.shop_product") == [(8,)]
    assert [path.read_text() for path in shop.folder.glob("parcels/*")] == ["2 teapot"]


def test_its_own_tests_pass_in_cloned_databases(shop):
    assert "Ran 3 tests" in shop.manage("test", "--parallel", "2")
