# The compiled module is private, so its names are left untyped.
from typing import Any

def __getattr__(name: str) -> Any: ...
