"""Compiles the busiest modules with mypyc when a wheel is built. Without a C compiler the wheel is plain Python."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Final

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES: Final = ("broker", "raft")

# Link-time optimisation spreads the work on the one large file over all cores.
_SETUP: Final = """
import sys
from mypyc.build import mypycify
from setuptools import setup

extensions = mypycify(sys.argv[1:], opt_level="2", debug_level="0", group_name="broker._compiled")
library = extensions[0]  # The others only point to it.
# GCC would spend minutes on checking the indentation of generated code.
library.extra_compile_args = [*library.extra_compile_args, "-w", "-Wno-misleading-indentation", "-flto=auto"]
library.extra_link_args = ["-O2", "-flto=auto"]
setup(packages=[], ext_modules=extensions, script_args=["--quiet", "build_ext", "--parallel=2", "--build-lib=built"])
"""


class CompileHook(BuildHookInterface):  # type: ignore[type-arg]  # Their number varies between releases.
    _folder: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # Compiled modules would hide each later edit.
            return
        root, folder = Path(self.root), Path(mkdtemp(prefix="leveret-build-"))
        self._folder = folder
        for package in PACKAGES:
            shutil.copytree(root / package, folder / package)
        modules = sorted(str(path.relative_to(root)) for glob in self.config["modules"] for path in root.glob(glob))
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
