"""Prints pip constraints that pin each dependency to the lowest version that the project allows."""

import tomllib
from itertools import chain
from pathlib import Path

if __name__ == "__main__":
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        if ">=" in requirement:
            print(requirement.replace(">=", "=="))
