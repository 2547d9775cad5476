"""Fixtures that more than one file uses."""

import ast
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

import ndtable as nt
from support.paths import TESTS

pytest.register_assert_rewrite("support.table_checks")

SECONDS_BEFORE_A_HANG = 300

# Ray has no wheels for the newest Pythons, so the light tests must do without it.
if find_spec("ray") is None:
    sys.path.append(str(TESTS / "support" / "without_ray"))
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), sys.path[-1]])
    )

# Seeded, and with no limit on time, so that a busy machine fails no test.
settings.register_profile(
    "ndtable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("ndtable")


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = nt.get_num_threads()
    yield nt.set_num_threads
    nt.set_num_threads(before)


@pytest.fixture
def sandbox(tmp_path, monkeypatch, set_threads):
    """For the manual's examples, which write files where they run and resize the thread pool."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_process(monkeypatch):
    """Puts the shards of new tables in this process, for tests that are not about Ray."""
    from support.shards import ActorsInProcess

    monkeypatch.setattr("ndtable.distributed._handle.Actors", ActorsInProcess)
    monkeypatch.setattr(ActorsInProcess, "shards", {})


@pytest.fixture
def run_python(request):
    """Runs code in a new interpreter that can import this test, and returns what it prints."""

    def run(code, **variables):
        paths = filter(None, [str(request.path.parent), str(TESTS), os.environ.get("PYTHONPATH")])
        with subprocess.Popen(
            [sys.executable, "-X", "faulthandler", "-c", code],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=SECONDS_BEFORE_A_HANG)
            except BaseException:
                if os.name == "posix":
                    os.killpg(process.pid, signal.SIGKILL)  # with any children that it has forked
                else:
                    process.kill()
                raise
        assert process.returncode == 0, errors
        return output.strip()

    return run


@pytest.fixture
def isolated(run_python):
    """Calls a module's function in a new interpreter, for tests that fork, limit or may hang one.

    The arguments and the result must be literals.
    """

    def call(function, *arguments):
        module, name = function.__module__, function.__name__
        return ast.literal_eval(
            run_python(f"import {module}; print(repr({module}.{name}(*{arguments!r})))")
        )

    return call
