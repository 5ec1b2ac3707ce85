"""Puts the top-level folders under the one import name `leveret`, and compiles the busiest modules with mypyc.

Without a C compiler the wheel is plain Python.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Final

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES: Final = {"broker": "broker", "raft": "raft", "pytest_leveret": "testing"}  # Their names within `leveret`.

# Link-time optimisation spreads the work on the one large file over all cores.
_SETUP: Final = """
import sys
from mypyc.build import mypycify
from setuptools import setup

extensions = mypycify(sys.argv[1:], opt_level="2", debug_level="0", group_name="leveret.broker._compiled")
library = extensions[0]  # The others only point to it.
# GCC would spend minutes on checking the indentation of generated code.
library.extra_compile_args = [*library.extra_compile_args, "-w", "-Wno-misleading-indentation", "-flto=auto"]
library.extra_link_args = ["-O2", "-flto=auto"]
setup(packages=[], ext_modules=extensions, script_args=["--quiet", "build_ext", "--parallel=2", "--build-lib=built"])
"""


def link_sources(root: Path) -> Path:
    """Makes the package of links that editable installs, tests and type checkers import."""
    package = root / "build" / "source" / "leveret"
    package.mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").write_text('"""Leveret, a clustered message broker."""\n')
    (package / "py.typed").touch()
    for folder, name in PACKAGES.items():
        (package / name).unlink(missing_ok=True)
        (package / name).symlink_to(Path("../../..", folder))
    return package


class CompileHook(BuildHookInterface):  # type: ignore[type-arg]  # Their number varies between releases.
    _folder: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = link_sources(Path(self.root))
        if version == "editable":  # Compiled modules would hide each later edit.
            return
        build_data["force_include"] |= {str(package / name): f"leveret/{name}" for name in ("__init__.py", "py.typed")}
        if not os.environ.get("LEVERET_NO_COMPILE"):
            self._compile(package, build_data)

    def _compile(self, package: Path, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        folder = self._folder = Path(mkdtemp(prefix="leveret-build-"))
        shutil.copytree(package, folder / "leveret")
        paths = (path for glob in self.config["modules"] for path in root.glob(glob))
        modules = sorted(f"leveret/{path.relative_to(root)}" for path in paths)
        options = [f"--config-file={root / 'pyproject.toml'}", "--no-warn-unused-configs"]
        if subprocess.run([sys.executable, "-c", _SETUP, *options, *modules], cwd=folder).returncode:
            self.app.display_warning("Could not compile, so this wheel is plain Python, which is slower")
            return
        built = folder / "built"
        build_data["force_include"] |= {str(path): str(path.relative_to(built)) for path in built.rglob("*.so")}
        build_data["pure_python"], build_data["infer_tag"] = False, True

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder:
            shutil.rmtree(self._folder)
