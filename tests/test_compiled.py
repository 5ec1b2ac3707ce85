"""Nodes in the other tests run the installed packages. Code that those tests import is the source."""

import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from mypy import build, nodes, types
from mypy.main import process_options
from mypy.server.subexpr import get_subexpressions

from tests.simulator import thresholds
from tests.simulator.scenario import simulate

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "build/source"
INSTALLED = Path(sysconfig.get_path("platlib"))
WHEEL = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
MODULES = [path for glob in WHEEL["hooks"]["custom"]["modules"] for path in (SOURCE / "leveret").glob(glob)]
SEEDS = range(60)

needs_compiled = pytest.mark.skipif(not any(INSTALLED.glob("leveret/_compiled*")), reason="not installed compiled")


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


def attributes_taken_for_none(paths):
    sources, options = process_options([f"--config-file={ROOT / 'pyproject.toml'}", *map(str, paths)])
    options.export_types = options.preserve_asts = True
    options.incremental = False
    checked = build.build(sources, options)
    return [
        f"{source.module}:{expression.line}"
        for source in sources
        for expression in get_subexpressions(checked.files[source.module])
        if isinstance(expression, nodes.MemberExpr)
        and isinstance(types.get_proper_type(checked.types.get(expression)), types.NoneType)
    ]


def test_no_attribute_is_read_where_mypy_takes_it_for_none(tmp_path):
    """mypy forgets that a call may have set it, and compiled code then raises TypeError."""
    planted = tmp_path / "planted.py"
    planted.write_text("class A:\n  a: int | None\n  def f(self) -> object:\n    self.a = None\n    return self.a\n")
    assert attributes_taken_for_none([planted, *MODULES]) == ["planted:5"]
