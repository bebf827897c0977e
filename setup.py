"""Lists the packages. Everything else is in pyproject.toml.

setuptools would find the folders of `package-dir` only through the links in retape/, which a source
distribution does not hold.
"""

import tomllib
from pathlib import Path

from setuptools import find_packages, setup

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))
packages = set()
for name, folder in project["tool"]["setuptools"]["package-dir"].items():
    packages |= {name, *(f"{name}.{inner}" for inner in find_packages(folder))}

setup(packages=sorted(packages))
