from django.http import HttpResponse
from django.urls import path

from depot.workflows import echo
from ledgerwork.integrations.django import get_client


def start(request, id):
    run = get_client().start(echo, id=id)
    if "fail" in request.GET:
        raise RuntimeError("after the start")
    return HttpResponse(run.result() if "wait" in request.GET else "")


urlpatterns = [path("<id>", start)]
