"""How a check grows with the model: depth, and a model of a billion parameters.

Each row is a fresh process. Times are CPU seconds, and memory is the peak resident size.
"""

import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.norm, self.act = nn.LayerNorm(width), nn.GELU()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x)))) / 4


class Sine(nn.Module):
    def forward(self, x):
        return torch.sin(x)


def peak():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def depth(layers, target):
    """The time, the growth of memory, and the number of graphs compiled."""
    from torchparity import check

    graphs = []

    def wrong_sine(graph, _):
        graphs.append(graph)
        for node in graph.graph.nodes:
            node.target = torch.cos if node.target is torch.sin else node.target
        graph.recompile()
        return graph.forward

    torch._dynamo.register_backend(wrong_sine)
    blocks = [Block(32, 64) for _ in range(int(layers))]
    blocks.insert(len(blocks) * 3 // 4, Sine())
    x, faulty = torch.randn(4, 32), "wrong_sine" in target
    check(nn.Sequential(Block(32, 64), Sine()), (x,), on=target)  # imports
    graphs.clear()
    start, before = time.process_time(), peak()
    (result,) = check(nn.Sequential(*blocks), (x,), on=target, search_time=3000).results
    assert result.culprit.op == "sin" if faulty else result.status != "error", result
    seconds, grown = time.process_time() - start, (peak() - before) / 1e6
    print(
        f"| {target} | {layers} | {result.status} | {seconds:.2f} | {grown:.0f} | {len(graphs)} |"
    )


def billion():
    from torchparity import check

    model = nn.Sequential(nn.Embedding(32000, 2048), *(Block(2048, 8192) for _ in range(28))).eval()
    weights = sum(p.nbytes for p in model.parameters())
    start = time.process_time()
    report = check(model, (torch.randint(32000, (1, 16)),), on="cpu+bf16", no_grad=True)
    assert report.ok, report
    cells = (
        weights / 4e9,
        weights / 1e9,
        peak() / 1e9,
        peak() / weights,
        time.process_time() - start,
    )
    print("| {:.2f} | {:.2f} | {:.2f} | {:.2f} | {:.0f} |".format(*cells))


def main():
    def row(*arguments):
        sys.stdout.flush()
        subprocess.run([sys.executable, __file__, *arguments], check=True)

    print("| Target | Blocks | Status | Time, s | Memory, MB | Graphs |\n|---|---|---|---|---|---|")
    for target in ("bf16", "export", "compile=wrong_sine"):
        for layers in ("10", "100", "1000"):
            row("depth", layers, target)
    print("\n| Parameters, billions | Weights, GB | Peak, GB | Ratio | Time, s |")
    print("|---" * 5 + "|")
    row("billion")


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
