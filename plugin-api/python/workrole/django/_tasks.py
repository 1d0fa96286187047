"""Finds a project's tasks."""

import functools
import importlib
import sys
from typing import Any

from django.conf import settings
from django.tasks import Task
from django.utils.module_loading import autodiscover_modules


@functools.cache
def import_project(modules: tuple[str, ...]) -> None:
    """Each app's `tasks`, all that the URLs lead to, and the backend's `modules`."""
    autodiscover_modules("tasks")
    for module in filter(None, [getattr(settings, "ROOT_URLCONF", None), *modules]):
        importlib.import_module(module)


def task_named(path: str) -> Any:
    """Whoever can enqueue chooses the path, so it imports nothing, and gives only what is marked with `@task`."""
    module, _, name = path.rpartition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if issubclass(type(found), Task) else None
