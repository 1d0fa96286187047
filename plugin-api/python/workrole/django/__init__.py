"""A backend for `django.tasks`, and the command `manage.py workrole`.

INSTALLED_APPS += ["workrole.django"]
TASKS = {"default": {"BACKEND": "workrole.django.Backend"}}
"""

from ._backend import Backend

__all__ = ["Backend"]
