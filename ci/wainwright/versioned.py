"""Reads JSON that carries its format's version."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wainwright.errors import WainwrightError
from wainwright.text import one_line

_Model = TypeVar("_Model", bound=BaseModel)


def parse_versioned(model: type[_Model], data: bytes, name: str) -> _Model:
    try:
        return model.model_validate(json.loads(data))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("version",):
            raise WainwrightError(
                f"{name} has version {one_line(repr(first['input']))}; this wainwright reads 1",
                tip="Upgrade wainwright.",
            ) from None
        problem = f"{'.'.join(map(str, first['loc'])) or 'top level'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise WainwrightError(f"{name} is damaged or is not wainwright's: {problem}")
