"""`check_wheel.py RELEASE FROM_SDIST` tries wheels as a stranger would, far from the checkout."""

import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

release, from_sdist = (Path(argument).resolve() for argument in sys.argv[1:])
readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
blocks = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
example = "".join(block for block in blocks if "import torch" not in block)

size = release.stat().st_size
assert size < 3_000_000, f"the wheel has {size} bytes"
names, names_from_sdist = (set(zipfile.ZipFile(path).namelist()) for path in (release, from_sdist))
assert {"ndtable/py.typed", "ndtable/_core.pyi"} <= names
assert names == names_from_sdist, f"only one wheel has {names ^ names_from_sdist}"

with tempfile.TemporaryDirectory() as folder:
    venv.create(folder, with_pip=True)
    python = Path(folder, "bin", "python")
    for wheel in (release, from_sdist):
        assert "cp311-abi3" in wheel.name
        subprocess.run([python, "-m", "pip", "install", "-q", wheel], check=True)
        subprocess.run([python, "-I", "-W", "error", "-c", example], cwd=folder, check=True)
        subprocess.run([python, "-m", "pip", "uninstall", "-qy", "ndtable"], check=True)
print(f"{release.name}, {size / 1e6:.2f} MB, runs the README's examples, as does the sdist")
