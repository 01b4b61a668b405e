from uuid import uuid4

from django.test import TestCase

from ledgerwork import Fail
from ledgerwork.integrations.django.testing import harness
from shop.models import Product
from shop.workflows import app, ship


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
