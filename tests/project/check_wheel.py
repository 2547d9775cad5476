"""`check_wheel.py WHEEL` tries a wheel as a stranger would, far from the checkout."""

import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

wheel = Path(sys.argv[1]).resolve()
readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]

size = wheel.stat().st_size
assert size < 3_000_000, f"the wheel has {size} bytes"
assert "cp311-abi3" in wheel.name
assert {"ndtable/py.typed", "ndtable/_core.pyi"} <= set(zipfile.ZipFile(wheel).namelist())

with tempfile.TemporaryDirectory() as folder:
    venv.create(folder, with_pip=True)
    python = Path(folder, "bin", "python")
    subprocess.run([python, "-m", "pip", "install", "-q", wheel], check=True)
    subprocess.run([python, "-I", "-W", "error", "-c", example], cwd=folder, check=True)
print(f"{wheel.name}, {size / 1e6:.2f} MB, runs the README's example")
