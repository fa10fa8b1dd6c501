"""Runs the command line on the example, and succeeds if it finds the overflow."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

command = ["check", "examples/overflow.py:build", "--on", "export,bf16,fp16"]
print("$ torchparity", *command, flush=True)
with tempfile.TemporaryDirectory() as folder:
    report = Path(folder, "report.json")
    subprocess.run(
        [sys.executable, "-m", "torchparity", *command, "--json", report],
        cwd=Path(__file__).parent.parent,
    )
    export, bf16, fp16 = json.loads(report.read_text())["results"]

if not (export["status"] == bf16["status"] == "pass" and fp16["culprit"]["op"] == "square"):
    sys.exit("The demo did not give the expected result.")
print("\nThe fault is real: 400 squared is beyond float16. Square in float32 to fix it.")
