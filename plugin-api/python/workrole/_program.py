"""Finds the `workrole` program."""

import os
import shutil
import sysconfig
from pathlib import Path

from ._errors import Error


def program() -> str:
    if named := os.environ.get("WORKROLE_BIN"):
        return named
    packages = Path(__file__).resolve().parent.parent
    folders = [
        Path(sysconfig.get_path("scripts")),
        Path(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))),
        # After `pip install --target`.
        packages / "bin",
    ]
    if packages.parent.name == "plugin-api":  # A checkout, whose latest build is the one that matches.
        built = packages.parent.parent.glob("target/*/workrole" + (sysconfig.get_config_var("EXE") or ""))
        folders = [it.parent for it in sorted(built, key=os.path.getmtime, reverse=True)]
    found = shutil.which("workrole", path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    if not found:
        raise Error("the program `workrole` is missing; install the wheel, or name it in WORKROLE_BIN", "unavailable")
    return found
