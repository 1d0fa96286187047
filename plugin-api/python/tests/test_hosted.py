"""What a host records of Python's runs. Each test has a project and a host of its own."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

IMPORTS = "import asyncio, logging, logging.config, logging.handlers, os, queue, time\nfrom workrole import *\n"


class Hosted(unittest.TestCase):
    def workrole(self, *words):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("WORKROLE_")}
        environment |= {"PYTHONPATH": str(Path(__file__).parent.parent)}
        command = [os.environ["HOST_PROGRAM"], *words]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def drain(self, source, *jobs):
        """Runs the jobs, each a queue and a payload, and gives them as they are then, with their logs."""
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "tasks.py").write_text(IMPORTS + textwrap.dedent(source))
        command = json.dumps([sys.executable, "-m", "workrole", "tasks"])
        (self.folder / "workrole.toml").write_text(f"[plugin.tasks]\ncommand = {command}")
        ids = [self.workrole("enqueue", queue, json.dumps(payload)).stdout.strip() for queue, payload in jobs]
        self.host_log = self.workrole("run", "--until-idle").stderr
        shown = [json.loads(self.workrole("jobs", "show", it, "--json").stdout) for it in ids]
        return [job | {"log": self.workrole("jobs", "log", str(job["id"])).stdout} for job in shown]


class Outcomes(Hosted):
    def test_the_gravest_error_of_a_task_group_decides(self):
        source = """
            async def throw(name):
                raise {"later": Later("1h"), "permanent": Permanent("no such customer"), "other": KeyError(7)}[name]

            @work(attempts=2, backoff=0)
            async def group(ctx, names: list[str]):
                async with asyncio.TaskGroup() as tasks:
                    for name in names:
                        tasks.create_task(throw(name))
            """
        groups = [["later"], ["other", "permanent"], ["later", "other"]]
        jobs = self.drain(source, *[("group", names) for names in groups])
        self.assertEqual([(it["state"], it["attempts"]) for it in jobs], [("scheduled", 0), ("dead", 1), ("dead", 2)])
        self.assertRegex(jobs[1]["error"], r"(?s)^no such customer\n.*KeyError: 7")

    def test_an_error_says_why_and_a_misfit_is_retried(self):
        source = """
            @work(attempts=2, backoff=0)
            def parse(ctx, page: int):
                if page == 0:
                    raise Permanent
                raise Permanent("cannot parse") from KeyError(page)
            """
        bare, caused, misfit = self.drain(source, ("parse", 0), ("parse", 7), ("parse", "seven"))
        self.assertIn("tasks.py", bare["error"])
        self.assertRegex(caused["error"], r"(?s)^cannot parse\n.*KeyError: 7")
        self.assertEqual((misfit["attempts"], misfit["error"]), (2, "the payload does not fit: expected int, not str"))

    def test_around_sees_each_run_that_returns_and_still_fails(self):
        source = """
            @around
            def report(ctx):
                try:
                    yield
                except BaseException as error:
                    logging.error("reported %s", type(error).__name__)
                    raise

            @work(attempts=1)
            async def odd(ctx, size: int):
                return "x" * size if size else object()

            @work(attempts=1, timeout="1s")
            def overdue(ctx):
                while not ctx.cancelled:
                    time.sleep(0.01)
            """
        jobs = self.drain(source, ("odd", 0), ("odd", 5 << 20), ("overdue", None))
        for job, error in zip(jobs, ["Permanent", "Permanent", "Cancelled"], strict=True):
            self.assertEqual(job["state"], "dead")
            self.assertIn(f"reported {error}", job["log"])

    def test_django_replaces_a_broken_connection(self):
        source = """
            import django.conf, django.db, psycopg.conninfo
            from asgiref.sync import sync_to_async

            given = psycopg.conninfo.conninfo_to_dict(os.environ["DATABASE_URL"])
            database = {name.upper(): value for name, value in given.items()}
            database |= {"ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"], "CONN_MAX_AGE": None}
            django.conf.settings.configure(DATABASES={"default": database})

            # More failures than there can be threads, so that one with a broken connection is used again.
            @work(attempts=9, backoff=0)
            def blocking(ctx):
                with django.db.connection.cursor() as cursor:
                    cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())" if ctx.attempt < 9 else "SELECT 1")

            @work(attempts=9, backoff=0)
            async def awaiting(ctx):
                await sync_to_async(blocking)(ctx)
            """
        for job in self.drain(source, ("blocking", None), ("awaiting", None)):
            self.assertEqual((job["state"], job["attempts"]), ("done", 9), job["error"])


class Logging(Hosted):
    def test_what_the_application_masks_is_not_stored(self):
        common = """
            def redact(record):
                record.msg, record.args = record.getMessage().replace("hunter2", "***"), ()
                return True

            class Redacting(logging.Formatter):
                def format(self, record):
                    return super().format(record).replace("hunter2", "***")

            def add(handler, *, level=0, filter=None, formatter=None):
                handler.setLevel(level)
                handler.addFilter(filter or (lambda record: True))
                handler.setFormatter(formatter)
                logging.root.addHandler(handler)
                return handler

            def behind_a_queue():
                console, records = logging.StreamHandler(), queue.Queue()
                console.addFilter(redact)
                add(logging.handlers.QueueHandler(records))
                logging.handlers.QueueListener(records, console).start()
                return records

            def replace_handlers():
                console = {"class": "logging.StreamHandler", "filters": [redact]}
                logging.config.dictConfig({"version": 1, "handlers": {"it": console}, "root": {"handlers": ["it"]}})

            @work(setup=lambda: SETUP)
            def speak(ctx, records):
                logging.getLogger("app.login").info("the password is %s", "hunter2")
                logging.getLogger("app").warning("hello")
                if isinstance(records, queue.Queue):
                    records.join()
            """
        for on_import, setup in [
            ("add(logging.StreamHandler(), filter=redact)", "None"),
            ("add(logging.StreamHandler(), formatter=Redacting())", "None"),
            ("add(logging.StreamHandler(), level=logging.WARNING)", "None"),
            ("add(logging.FileHandler('log'), filter=lambda record: not record.args)", "None"),
            ("logging.basicConfig(level=logging.WARNING)", "None"),
            ("logging.getLogger('app.login').propagate = False", "None"),
            ("", "replace_handlers()"),
            ("", "behind_a_queue()"),
        ]:
            with self.subTest(on_import=on_import, setup=setup):
                [job] = self.drain(textwrap.dedent(common).replace("SETUP", setup) + on_import, ("speak", None))
                self.assertEqual(job["log"].count("hello"), 1, job)
                self.assertNotIn("hunter2", job["log"] + self.host_log)
