"""Python imports this at start-up under `oarlock run`. It restores what scripts of Fluid's time take for granted."""

import os
import sys
import time
from importlib.machinery import PathFinder

vars(time).setdefault("clock", time.process_time)


def _run_the_shadowed_module() -> None:
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(module)


_run_the_shadowed_module()
