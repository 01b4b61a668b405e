"""The shop has no accounts: whoever knows an order's random id may see it. Add your sign-in before you deploy it."""

from uuid import UUID

from django import forms
from django.db import transaction
from django.http import HttpRequest, JsonResponse, QueryDict
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views import View
from django.views.decorators.csrf import csrf_exempt

from ledgerwork.integrations.django import get_client
from shop.models import Order, Product
from shop.workflows import fulfil


class Basket(forms.Form):
    product = forms.ModelChoiceField(Product.objects)
    quantity = forms.IntegerField(min_value=1, max_value=100)


class OrderView(View):
    def get(self, request: HttpRequest, id: UUID) -> JsonResponse:
        return JsonResponse({"status": get_object_or_404(Order, id=id).status})

    def put(self, request: HttpRequest, id: UUID) -> JsonResponse:
        if not (basket := Basket(QueryDict(request.body))).is_valid():
            return JsonResponse(basket.errors, status=400)
        with transaction.atomic():
            order, is_new = Order.objects.get_or_create(id=id, defaults=basket.cleaned_data)
            if is_new:
                get_client().start(fulfil, {"order_id": order.id}, id=f"order-{order.id}")
        return JsonResponse({"status": order.status}, status=202 if is_new else 200)


# The view reads no cookie. Remove the exemption if your sign-in uses one.
urlpatterns = [path("orders/<uuid:id>", csrf_exempt(OrderView.as_view()))]
