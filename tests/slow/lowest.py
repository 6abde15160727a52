"""Prints the lowest version that pyproject.toml allows of each dependency, and of those of the extras given."""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    extras = [each for extra in sys.argv[1:] for each in project["optional-dependencies"][extra]]
    for requirement in project["dependencies"] + extras:
        print(requirement.replace(">=", "==", 1))
