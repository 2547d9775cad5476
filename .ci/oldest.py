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
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    for requirements in [project["dependencies"], *project["optional-dependencies"].values()]:
        print(*map(pinned, requirements), sep="\n")


if __name__ == "__main__":
    main()
