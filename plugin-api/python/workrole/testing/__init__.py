"""`TestHost` is the real engine with a clock that the test moves. `run` runs one work, and shows what it has done."""

from ._host import TestHost
from ._one_run import Outcome, run, run_async

__all__ = ["Outcome", "TestHost", "run", "run_async"]
