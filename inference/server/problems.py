"""Every refusal, as one kind of answer: a status, the kind of error, and its cause."""

import json
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from inference.errors import LatentGuidanceError
from inference.query import nearest

RETRY = {"Retry-After": "1"}
KINDS = (HTTPException, RequestValidationError, LatentGuidanceError)


def refusal(error: Exception, fields: tuple[str, ...] = ()) -> Response:
    """`fields` are those that the request may have."""
    status, kind, detail, headers = 422, type(error).__name__, str(error), None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
        kind = HTTPStatus(status).name.title().replace("_", "")
    elif isinstance(error, RequestValidationError):
        kind, detail = "InputError", _described(error, fields)
    elif type(error) is LatentGuidanceError:  # a backend failed, which is no fault of the request
        status = 503
    # As ASCII, since the cause may quote half a surrogate pair.
    return Response(json.dumps({"error": kind, "detail": detail}), status, headers, "application/json")


async def handle(request: Request, error: Exception) -> Response:
    body = getattr(request.scope.get("route"), "body_field", None)
    return refusal(error, tuple(body.field_info.annotation.model_fields) if body else ())


def _described(error: RequestValidationError, fields: tuple[str, ...]) -> str:
    """FastAPI's own answer repeats the input, which may be a whole photo."""
    causes: dict[str, list[str]] = {}
    for each in error.errors()[:20]:
        if each["type"] == "json_invalid":
            return f"The body is not JSON: {each['ctx']['error']} at character {each['loc'][1]}."
        name = str(each["loc"][1])[:100] if len(each["loc"]) > 1 else "The body"
        cause = each["msg"].removeprefix("Value error, ") + "."
        if each["type"] == "extra_forbidden":
            cause = f"There is no such field. {nearest(name, fields)}"
        causes.setdefault(name, []).append(cause)
    return " ".join(f"{name}: {' Or: '.join(dict.fromkeys(found))}" for name, found in causes.items())
