"""Gives the app a label of its own, which would otherwise be `django`."""

from django.apps import AppConfig


class Config(AppConfig):  # type: ignore[misc]
    name = "workrole.django"
    label = "workrole_django"
    verbose_name = "workrole"
