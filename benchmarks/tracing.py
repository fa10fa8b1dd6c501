"""How long a 32-layer Llama takes to trace, beside `make_fx` and `torch.export`."""

import statistics
import time

import torch
import transformers
from torch.fx.experimental.proxy_tensor import make_fx

from torchparity.trace import symbolic_trace

ROUNDS = 5


class Logits(torch.nn.Module):
    """Torch's tracers need tensors in and out."""

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
        config = transformers.LlamaConfig(vocab_size=128, num_hidden_layers=32, **sizes)
        self.llama = transformers.LlamaForCausalLM(config)

    def forward(self, ids):
        return self.llama(input_ids=ids, use_cache=False).logits


def main():
    torch.set_num_threads(1)
    model, ids = Logits().eval(), torch.randint(128, (2, 16))
    tracers = {
        "`symbolic_trace`": lambda: symbolic_trace(model, meta_args={"ids": ids}),
        "`make_fx`": lambda: make_fx(model, _error_on_data_dependent_ops=False)(ids),
        "`torch.export`": lambda: torch.export.export(model, (ids,)),
    }
    seconds, nodes = {name: [] for name in tracers}, {}
    for _ in range(1 + ROUNDS):
        for name, trace in tracers.items():
            start = time.process_time()
            traced = trace()
            seconds[name].append(time.process_time() - start)
            nodes[name] = len(traced.graph.nodes)
            call = traced.module() if isinstance(traced, torch.export.ExportedProgram) else traced
            torch.testing.assert_close(call(ids), model(ids))
            del traced, call

    ours = statistics.median(seconds["`symbolic_trace`"][1:])
    print(f"| Tracer | First call, CPU s | Median of the next {ROUNDS} | Times ours | Nodes |")
    print("|---|---|---|---|---|")
    for name, (first, *later) in seconds.items():
        median = statistics.median(later)
        print(f"| {name} | {first:.2f} | {median:.2f} | {median / ours:.1f} | {nodes[name]:,} |")


if __name__ == "__main__":
    main()
