"""Run every benchmark, or those named as arguments, each in a process of its own."""

import ast
import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = [
    *("interfaces", "overhead", "scaling", "comparing"),
    *("locating", "saved_onnx", "device_locating", "stressing"),
    *("data_free", "tracing", "porting", "sweeping"),
    *("calibration", "sim_faults", "layouts"),
]

if __name__ == "__main__":
    if unknown := [name for name in sys.argv[1:] if name not in BENCHMARKS]:
        sys.exit(f"there is no benchmark {unknown[0]}; there are {', '.join(BENCHMARKS)}")
    failed = []
    for name in sys.argv[1:] or BENCHMARKS:
        path = Path(__file__).with_name(f"{name}.py")
        summary = ast.get_docstring(ast.parse(path.read_text())).partition("\n")[0]
        print(f"\n## {name}\n\n{summary}\n", flush=True)
        environment = {"OMP_NUM_THREADS": "1"} | os.environ
        if subprocess.run([sys.executable, path], env=environment).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
