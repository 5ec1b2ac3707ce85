import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
OWN_MODULE_TEST = """
import sys


def test_the_project_keeps_its_own_broker(leveret_url):
    import broker

    assert broker.OWNER == "the project"
    assert not {"leveret.raft", "grpc", "lmdb"} & sys.modules.keys()
"""
UNUSED_TEST = """
import sys


def test_only_the_fixtures_names_are_loaded():
    loaded = {name for name in sys.modules if "leveret" in name}
    assert loaded == {"leveret", "leveret.testing", "leveret.testing.plugin"}
"""


def run_pytest(project):
    """Loads only the plugin that the package declares, whatever is installed."""
    [plugin] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"].values()
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(project)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", plugin, "--basetemp", str(project / "temp")]
    return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True).stdout


def test_the_fixtures_serve_a_project_with_a_broker_module_of_its_own(tmp_path):
    (tmp_path / "broker.py").write_text("OWNER = 'the project'\n")
    (tmp_path / "test_own_module.py").write_text(OWN_MODULE_TEST)
    shutil.copy(ROOT / "examples" / "test_with_leveret.py", tmp_path)
    output = run_pytest(tmp_path)
    assert "4 passed" in output, output
    assert {path.suffix for path in (tmp_path / "temp").glob("leveret*/*")} == {".log"}


def test_a_project_that_uses_no_fixture_pays_nothing(tmp_path):
    (tmp_path / "test_unused.py").write_text(UNUSED_TEST)
    output = run_pytest(tmp_path)
    assert "1 passed" in output, output


def test_starting_a_running_node_leaves_no_process_behind_and_a_paused_one_stops(start_cluster):
    node = start_cluster(1)[0]
    process = node.process
    node.start()
    assert node.process is process
    node.pause()
    node.stop()
    assert process.returncode == 0
