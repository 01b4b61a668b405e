"""Prints the API's OpenAPI document. It needs the `server` extra, and no database."""

import json

from fastapi import FastAPI

from ledgerwork.interfaces.http.api import add_api

add_api(app := FastAPI(title="Ledgerwork"))
print(json.dumps(app.openapi()))
