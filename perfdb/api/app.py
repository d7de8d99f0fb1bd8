"""Assembling the service."""

import importlib
import os
import pkgutil

from fastapi import FastAPI

import perfdb
from perfdb.api import routes
from perfdb.api.errors import ERROR_RESPONSES, add_error_handlers
from perfdb.api.limits import BodyLimit
from perfdb.connection import open_database
from perfdb.service.database import Database


def create_app(database: Database, token: str | None = None) -> FastAPI:
    """With no token, the service is read-only."""
    app = FastAPI(title="perfdb", version=perfdb.__version__, responses=ERROR_RESPONSES, redoc_url=None)
    app.state.database, app.state.token = database, token
    app.add_middleware(BodyLimit)
    add_error_handlers(app)
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(importlib.import_module(f"{routes.__name__}.{module.name}").router)
    return app


def app_from_environment() -> FastAPI:
    """What each of uvicorn's workers calls."""
    return create_app(open_database(None), os.environ.get("PERFDB_TOKEN", "").strip() or None)
