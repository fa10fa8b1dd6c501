"""`--stress` on pretrained models: what a probe costs, and whether each finding is real.

A finding counts as confirmed if its reproduction, which uses plain torch, was seen to fail.
Name targets as arguments to run only those.
"""

import sys
import tempfile

from overhead import cpu_seconds, load

from torchparity import check, sim

MODELS = [
    "hf:sentence-transformers/all-MiniLM-L6-v2",
    "hf:distilbert/distilgpt2",
    "hf:microsoft/resnet-50",
]


def timed(model, target, **options):
    start = cpu_seconds()
    (result,) = check(*model, on=target, **options).results
    return result, cpu_seconds() - start


if __name__ == "__main__":
    sim.install()
    print("| Model | Target | Check, s | With probes, s | Probes | Findings |\n" + "|---" * 6 + "|")
    for target in sys.argv[1:] or ["export", "sim", "onnx", "compile"]:
        for name in MODELS:
            model = load(name)
            _, plain = timed(model, target)
            with tempfile.TemporaryDirectory() as folder:
                result, stressed = timed(model, target, stress=True, repro=folder, search_time=900)
            findings = [
                f"`{c.op}` on {c.probe}, {'confirmed' if c.repro else 'NOT confirmed'}"
                for c in filter(None, [result.culprit, *result.other_culprits])
            ]
            cells = name.rpartition("/")[2], target, f"{plain:.1f}", f"{stressed:.0f}"
            told = "; ".join(findings) or ("none" if result.status == "pass" else result.reason)
            print(f"| {' | '.join(cells)} | {len(result.probes)} | {told} |", flush=True)
            print(*result.omissions(), *result.explanation(), sep="\n", file=sys.stderr, flush=True)
