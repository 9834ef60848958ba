"""Many numbers as one field of a stored answer."""

import base64
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

_STORED_AS = "<f4"


def _packed(numbers: tuple[float, ...]) -> str:
    return base64.b64encode(np.array(numbers, _STORED_AS).tobytes()).decode()


def _unpacked(given: object) -> object:
    numbers = (
        np.frombuffer(base64.b64decode(given), _STORED_AS) if isinstance(given, str) else given
    )
    return np.asarray(numbers, _STORED_AS).ravel().tolist()


# In single precision, and stored in base 64: a wide table's generator has a million of them.
Packed = Annotated[tuple[float, ...], BeforeValidator(_unpacked), PlainSerializer(_packed)]
