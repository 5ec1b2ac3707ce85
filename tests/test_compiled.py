"""Nodes in the other tests run the installed packages. Code that those tests import is the source."""

import ast
import os
import subprocess
import sys
import sysconfig
import threading
import tomllib
from pathlib import Path

import pytest
from mypy import build, nodes, types
from mypy.main import process_options
from mypy.server.subexpr import get_subexpressions

from tests.raft.storage.test_files import Node, entry
from tests.simulator import thresholds
from tests.simulator.scenario import simulate

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "build/source"
INSTALLED = Path(sysconfig.get_path("platlib"))
WHEEL = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
MODULES = [path for glob in WHEEL["hooks"]["custom"]["modules"] for path in (SOURCE / "leveret").glob(glob)]
SEEDS = range(60)

needs_compiled = pytest.mark.skipif(
    not any(INSTALLED.glob("leveret/broker/_compiled*")), reason="not installed compiled"
)


def run_compiled(*arguments):
    environment = os.environ | {"PYTHONPATH": f"{INSTALLED}:{ROOT}"}
    return subprocess.check_output([sys.executable, "-P", *arguments], env=environment, text=True)


@needs_compiled
def test_the_installed_code_is_this_source():
    copies = {
        path: INSTALLED / package / path.relative_to(ROOT / folder)
        for folder, package in WHEEL["sources"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    stale = [path for path, copy in copies.items() if path.read_bytes() != copy.read_bytes()]
    assert not stale, "run: make install"


@needs_compiled
def test_a_seed_gives_the_same_trace_and_snapshots_when_compiled():
    program = f"from {simulate.__module__} import *\nfor s in {SEEDS}: print(simulate(s).trace.digest.hexdigest())"
    assert run_compiled("-c", program).split() == [simulate(seed).trace.digest.hexdigest() for seed in SEEDS]


@needs_compiled
def test_the_protocol_passes_its_tests_when_compiled():
    options = "-q", "-p", "no:cacheprovider", "--override-ini=pythonpath="
    folders = ROOT / "tests/broker/message", ROOT / "tests/broker/protocols/amqp091/codec"
    assert " passed" in run_compiled("-m", "pytest", *options, *folders)


def test_the_limits_that_the_simulator_shrinks_are_not_compiled_in():
    for path in (*thresholds.CHOICES, *thresholds.SMALL_FRAMES):
        module, _, name = path.rpartition(".")
        assert f"\n{name} = " in (SOURCE / f"{module.replace('.', '/')}.py").read_text(), f"{path} must not be Final"


PLANTED = """
class A:
    a: int | None
    def f(self) -> object:
        self.a = None
        return self.a
    def g(self, rates: list[float]) -> float:
        return 1 - sum([rate for rate in rates])
    async def h(self) -> None:
        try:
            self.f()
        except ValueError:
            await self.h()
            raise
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "planted.py"
    path.write_text(PLANTED)
    return path


def is_taken_for_none(expression, type_of):
    """mypy forgets that a call may have set the attribute."""
    return isinstance(expression, nodes.MemberExpr) and isinstance(type_of(expression), types.NoneType)


def takes_a_float_for_an_int(expression, type_of):
    """After `an_int -`, mypy takes the sum of a comprehension for an int, whatever it adds up."""
    if not isinstance(expression, nodes.CallExpr) or str(type_of(expression)) != "int":
        return False
    generators = [getattr(each, "generator", each) for each in expression.args]
    items = [str(type_of(each.left_expr)) for each in generators if isinstance(each, nodes.GeneratorExpr)]
    return any("float" in item.split(" | ") for item in items)


def test_no_expression_has_a_type_that_makes_compiled_code_raise_type_error(planted):
    sources, options = process_options([f"--config-file={ROOT / 'pyproject.toml'}", *map(str, [planted, *MODULES])])
    options.export_types = options.preserve_asts = True
    options.incremental = False
    checked = build.build(sources, options)

    def type_of(expression):
        return types.get_proper_type(checked.types.get(expression))

    assert [
        f"{source.module}:{expression.line}"
        for source in sources
        for expression in get_subexpressions(checked.files[source.module])
        if is_taken_for_none(expression, type_of) or takes_a_float_for_an_int(expression, type_of)
    ] == ["planted:6", "planted:8"]


def test_nothing_is_awaited_while_an_exception_is_handled(planted):
    """Compiled coroutines share one current exception, so another may replace or clear it meanwhile."""
    assert [
        f"{path.stem}:{node.lineno}"
        for path in [planted, *MODULES]
        for handler in ast.walk(ast.parse(path.read_text()))
        if isinstance(handler, ast.ExceptHandler)
        for node in ast.walk(handler)
        if isinstance(node, ast.Await)
    ] == ["planted:13"]


def test_compiled_code_on_the_disks_threads_replaces_no_object(tmp_path):
    """It frees an attribute's old value before it stores the new one, and freeing a map lets other threads run."""
    called = set()
    threading.setprofile(lambda frame, *_: called.add((Path(frame.f_code.co_filename), frame.f_code.co_name)))
    try:
        node = Node(tmp_path)
        log = node.start().create(1)
    finally:
        threading.setprofile(None)
    log.append(1, [entry(1, size=20 << 20)])
    node.sync()
    node.checkpoint()
    node.checkpoint()
    log.warm(1, lambda: None)
    node.store.close()
    node.disk.close()
    assert {"fill", "shrink", "trim", "commit", "warm"} <= {name for _, name in called}
    compiled = {path.resolve() for path in MODULES}
    assert {(path.stem, name) for path, name in called if path.resolve() in compiled} == {
        ("histogram", "add"),
        ("records", "_value"),
    }


SHRINKING = """
import sys, threading
from leveret.raft.storage.page_buffer import PageBuffer

sys.setswitchinterval(1e-6)
buffer, answers = PageBuffer(), {False}
thread = threading.Thread(target=lambda: [buffer.shrink() for _ in range(20_000)])
thread.start()
while thread.is_alive():
    answers.add(buffer.has_grown)
print(answers)
"""


@needs_compiled
def test_the_loop_may_look_at_the_journals_buffer_while_its_thread_replaces_it():
    assert run_compiled("-c", SHRINKING) == "{False}\n"
