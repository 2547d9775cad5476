"""The docstrings, from which the reference is made: they are complete, and their examples hold."""

import contextlib
import importlib
import inspect
import pydoc
import re

import pytest

import ndtable as nt
from support.docstrings import DOCTESTS, PACKAGE, SOURCES, needs_ray, needs_torch, run_doctest
from support.paths import ROOT

MODULES = [
    "ndtable",
    "ndtable.optim",
    "ndtable.lookup",
    "ndtable.distributed",
    pytest.param("ndtable.torch", marks=pytest.mark.heavy),
]
SECTIONS = ["Parameters", "Attributes", "Returns", "Raises", "See Also", "Notes", "Examples"]
TORCH_HOOKS = {"extra_repr", "get_extra_state", "register_parameter", "set_extra_state"}
NEVER_REFUSED = {"name", "packed", "set_to_none"}
"""The parameters that take any value, so a call that has no others needs no Raises."""


@pytest.mark.parametrize(
    "test",
    [
        pytest.param(test, id=test.name, marks=[pytest.mark.heavy] * needs_torch(test))
        for test in DOCTESTS
        if not needs_ray(test)  # tests/sharding runs those
    ],
)
def test_the_examples_of_a_docstring_hold(test, sandbox):
    run_doctest(test)


def test_no_example_is_overlooked():
    sources = [(PACKAGE / path).read_text(encoding="utf-8") for path in SOURCES]
    assert sum(len(test.examples) for test in DOCTESTS) == "".join(sources).count(">>> ") > 0


def public_objects(module):
    """Its classes and functions, and those members of the classes that users call."""
    for name in module.__all__:
        if not inspect.ismodule(item := getattr(module, name)):
            yield name, item
        if inspect.isclass(item):
            for member in dir(item):
                owner = next(base for base in item.__mro__ if member in vars(base))
                is_ours = owner.__module__.startswith("ndtable") and member not in TORCH_HOOKS
                value = getattr(item, member) if is_ours and member[0] != "_" else None
                if inspect.isroutine(value) or isinstance(value, property):
                    yield f"{name}.{member}", value


def sections_of(docstring):
    summary, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring), flags=re.M)
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def entries_of(section):
    """The type that a section gives each name. Several names may share a line."""
    lines = [line.partition(" : ") for line in section.splitlines() if line[:1].strip()]
    return {name.lstrip("*"): kind for names, _, kind in lines for name in names.split(", ")}


def faults_of_parameters(documented, parameters):
    if documented.keys() != parameters.keys():
        yield f"documents {list(documented)}, but takes {list(parameters)}"
        return
    for name, kind in documented.items():
        default = parameters[name].default
        if stated := re.search(r", default (.+)", kind):
            if eval(stated[1]) != default:
                yield f"gives {name} the default {stated[1]}, not {default!r}"
        elif kind and kind.endswith(", optional") == (default is inspect.Parameter.empty):
            yield f"does not say rightly whether {name} is optional"


def faults_of_errors(documented, function):
    for name in documented:
        if not issubclass(pydoc.locate(name) or getattr(nt, name, object), Exception):
            yield f"names {name}, which is no exception"
    with contextlib.suppress(OSError):  # a dataclass's constructor has no source
        for name in set(re.findall(r"raise (?:nt\.)?(\w+Error)\(", inspect.getsource(function))):
            if name not in documented:
                yield f"does not say that it raises {name}"


def faults_of(item):
    summary, sections = sections_of(item.__doc__ or "")
    if not summary.partition("\n")[0].endswith("."):
        yield "does not begin with a sentence on one line"
    if isinstance(item, property):
        return
    if list(sections) != [name for name in SECTIONS if name in sections]:
        yield f"has the sections {list(sections)}"
    if ">>> " not in sections.get("Examples", ""):
        yield "has no example"
    for title in sections.keys() & {"Parameters", "Returns", "Raises"}:
        if re.search(r"^\S.*\n(?! )", sections[title], re.MULTILINE):
            yield f"has an entry of {title} with no description"
    function = item.__init__ if inspect.isclass(item) else item
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return
    signature = inspect.signature(function)
    parameters = {name: one for name, one in signature.parameters.items() if name != "self"}
    yield from faults_of_parameters(entries_of(sections.get("Parameters", "")), parameters)
    yield from faults_of_errors(entries_of(sections.get("Raises", "")), function)
    if parameters.keys() - NEVER_REFUSED and "Raises" not in sections:
        yield "has no Raises"
    if ("Returns" in sections) == (signature.return_annotation in (None, "None")):
        yield "does not say rightly whether it returns something"


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_whole_docstring(module):
    module = importlib.import_module(module)
    faults = [f"{name} {one}" for name, item in public_objects(module) for one in faults_of(item)]
    assert module.__doc__
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_in_the_reference(module):
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = set(re.findall(r"^\.\. auto\w+:: (\S+)", pages, re.MULTILINE))
    names = (name for name, _ in public_objects(importlib.import_module(module)) if "." not in name)
    assert {f"{module}.{name}" for name in names} - listed == set()


def test_a_docstring_that_lags_behind_its_function_is_noticed():
    def lagging(keys, size=2, out=None) -> int:
        """Do it.

        Parameters
        ----------
        keys : array_like
        size : int, default 1
        out : numpy.ndarray
        """
        raise nt.DTypeError()

    assert list(faults_of(lagging)) == [
        "has no example",
        "has an entry of Parameters with no description",
        "gives size the default 1, not 2",
        "does not say rightly whether out is optional",
        "does not say that it raises DTypeError",
        "has no Raises",
        "does not say rightly whether it returns something",
    ]
