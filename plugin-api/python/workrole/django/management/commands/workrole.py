"""`manage.py workrole`"""

import argparse
import os
import subprocess
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections
from django.tasks import task_backends

from ...._program import program
from ..._backend import Backend
from ..._store import existing_config, store_of

_LOAD_CODE = (["run"], ["check"], ["plugins"], ["workflow", "check"])


def _added_to_path() -> list[str]:
    """By manage.py and its flags. Python's own folders would break any other Python that a task starts."""
    own = tuple(os.path.join(it, "") for it in (sys.prefix, sys.base_prefix))
    first, *rest = map(os.path.abspath, sys.path)
    return [first, *(it for it in rest if not it.startswith(own))]


class Command(BaseCommand):  # type: ignore[misc]
    help = (
        "Runs a host with the project's tasks and works, and takes the flags of `workrole run`. With a command, as in "
        "`workrole jobs list`, it runs that on the project's store."
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("words", nargs="*", metavar="WORD", help="for the `workrole` program")

    def run_from_argv(self, argv: list[str]) -> None:
        """All but Django's own flags go to the program as they are."""
        own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        own.add_argument("--settings")
        own.add_argument("--pythonpath")
        own.add_argument("--skip-checks", action="store_true")
        flags, words = own.parse_known_args(argv[2:])
        passed = ["--skip-checks"] if flags.skip_checks else []
        super().run_from_argv([*argv[:2], *passed, "--", *words])

    def handle(self, *args: Any, words: list[str], **options: Any) -> None:
        stores = [it.store() for it in task_backends.all() if isinstance(it, Backend)] or [store_of({})]
        if len({(store.location, store.schema) for store in stores}) > 1:
            raise CommandError("the backends in TASKS have several stores, and a host serves one; give them the same")
        if not words or words[0].startswith("-"):
            words = ["run", *words]
        if any(words[: len(command)] == command for command in _LOAD_CODE):
            words = [*words, "workrole.django.project"]
        variables = {
            "WORKROLE_STORE": stores[0].location,
            "WORKROLE_SCHEMA": stores[0].schema or "",
            "WORKROLE_CONFIG": str(existing_config() or ""),
            "WORKROLE_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(_added_to_path()),
        }
        environment = {**os.environ, **{name: value for name, value in variables.items() if value}}
        connections.close_all()
        if sys.platform == "win32":
            sys.exit(subprocess.call([program(), *words], env=environment))
        # In this process's place, so that signals reach the host.
        os.execve(program(), [program(), *words], environment)
