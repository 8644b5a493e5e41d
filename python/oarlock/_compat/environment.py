"""The environment in which a Fluid script and its children run."""

import os
import sys
from collections.abc import Mapping

_HERE = os.path.dirname(os.path.abspath(__file__))


def script_environment(base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed so that `python` is this interpreter and `import paddle` gives Oarlock."""
    environment = dict(base, OARLOCK_PYTHON=sys.executable)
    environment["PYTHONPATH"] = _put_first(os.path.join(_HERE, "site"), base.get("PYTHONPATH", ""))
    environment["PATH"] = _put_first(os.path.join(_HERE, "bin"), base.get("PATH", os.defpath))
    # Scripts make feature ids with hash(str). With Python's salt, no two processes would agree on them.
    environment["PYTHONHASHSEED"] = base.get("PYTHONHASHSEED") or "0"
    return environment


def _put_first(folder: str, search_path: str) -> str:
    others = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join([folder, *(other for other in others if other != folder)])
