from uuid import uuid4

from django.test import TestCase, TransactionTestCase

from ledgerwork import Fail
from ledgerwork.integrations.django import get_client
from ledgerwork.integrations.django.testing import harness
from shop.models import Order, Product
from shop.workflows import app, fulfil, ship


class OrderTests(TestCase):
    def setUp(self):
        self.h = self.enterContext(harness(app))

    def order(self, quantity):
        url = f"/orders/{uuid4()}"
        self.client.put(url, f"product=teapot&quantity={quantity}")
        self.h.drain()
        return self.client.get(url).json()["status"], Product.objects.get().stock

    def test_an_order_takes_its_stock(self):
        self.h.stub(ship, None)
        self.assertEqual(self.order(2), ("shipped", 8))
        self.assertEqual(self.order(9), ("sold_out", 8))

    def test_the_stock_goes_back_if_the_carrier_refuses(self):
        def refuse():
            raise Fail("no_such_address")

        self.h.stub(ship, refuse)
        self.assertEqual(self.order(2), ("failed", 10))


class WorkerTests(TransactionTestCase):
    def test_an_order_for_too_much_is_turned_down(self):
        product = Product.objects.create(name="cup", stock=1)
        order = Order.objects.create(id=uuid4(), product=product, quantity=2)
        with app.worker():
            get_client().start(fulfil, {"order_id": order.id}).result("1m")
        self.assertEqual(Order.objects.get().status, "sold_out")
