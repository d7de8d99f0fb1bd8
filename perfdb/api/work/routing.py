"""The decorator that sends a route's work to the pool."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache, partial, update_wrapper
from typing import Annotated, Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import TypeAdapter

from perfdb.api.inputs import Body, Db, JsonObject, json_object
from perfdb.api.work.waiting import JobResponse
from perfdb.connections.local import Database
from perfdb.core.results import Progress
from perfdb.formats.wire import JSON_LINES

Report = Annotated[Progress, "given by the pool"]
Endpoint = Callable[..., Awaitable[Response]]

_adapter = cache(TypeAdapter)


def slow(function: Callable[..., Any]) -> Endpoint:
    """Makes a module's function an endpoint that runs in the pool.

    The pool gives it its `Db` and `Report`, and parses its `JsonObject`. Its other arguments must be plain
    values. Requests whose arguments are equal share one call, if nothing was written between them.
    """

    async def endpoint(request: Request, **arguments: Any) -> Response:
        state = request.app.state
        snapshot = state.database.catalog.fresh() or await run_in_threadpool(state.database.catalog.now)
        key = function, snapshot.revision, *(_comparable(arguments[name]) for name in sorted(arguments))
        joined = state.pools.slow.joined(
            request.scope["route"].path, key, partial(_call, endpoint, arguments)
        )
        return JobResponse(joined, JSON_LINES in request.headers.get("accept", ""))

    signature = inspect.signature(function)
    taken = [
        parameter.replace(annotation=Body) if parameter.annotation == JsonObject else parameter
        for parameter in signature.parameters.values()
        if parameter.annotation not in (Db, Report)
    ]
    request = inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Request)
    update_wrapper(endpoint, function)  # pickle then finds it by name
    del vars(endpoint)["__wrapped__"]  # which FastAPI would take for the endpoint
    vars(endpoint).update(function=function, __signature__=signature.replace(parameters=[request, *taken]))
    return endpoint


def _comparable(argument: Any) -> bytes | str:
    """The order of a URL's fields does not count."""
    if isinstance(argument, bytes):
        return argument
    return repr(sorted(argument.items()) if isinstance(argument, dict) else argument)


def _call(endpoint: Endpoint, arguments: dict[str, Any], database: Database, progress: Progress) -> Response:
    """Parses and encodes as well, since a trace or its results can take seconds."""
    function, given = vars(endpoint)["function"], dict(arguments)
    signature = inspect.signature(function)
    for name, parameter in signature.parameters.items():
        if parameter.annotation == Db:
            given[name] = database
        elif parameter.annotation == Report:
            given[name] = progress
        elif parameter.annotation == JsonObject:
            given[name] = json_object(given[name])
    result = function(**given)
    if isinstance(result, Response):
        return result
    return Response(_adapter(signature.return_annotation).dump_json(result), media_type="application/json")
