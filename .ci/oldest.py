"""Print pip requirements that hold each dependency at the oldest version that ndtable allows."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"


def pinned(requirement: str) -> str:
    floor = re.fullmatch(r"([\w.-]+)>=([\d.]+)(,.*)?", requirement)
    if not floor:
        sys.exit(f"Cannot tell the oldest version of {requirement!r}. Write it as NAME>=VERSION.")
    return f"{floor[1]}=={floor[2]}"


def main() -> None:
    settings = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))
    project = settings["project"]
    # ndtable reads the columns of these libraries without depending on them.
    read = [library for library in settings["dependency-groups"]["test"] if ">=" in library]
    for requirements in [project["dependencies"], *project["optional-dependencies"].values(), read]:
        print(*map(pinned, requirements), sep="\n")


if __name__ == "__main__":
    main()
