import pytest
import torch
from kit import Apply
from torch import fx, nn
from torch.utils.checkpoint import checkpoint
from trace_kit import traced

from torchparity import UsageError, profile
from torchparity.trace import symbolic_profile


def infos(gm):
    return {node.name: node.meta["info"] for node in gm.graph.nodes}


def test_each_node_gets_its_counts():
    def forward(m, x):
        return checkpoint(m.fc, x, use_reentrant=False).relu().view(-1)

    model, x = nn.Sequential(Apply(forward, fc=nn.Linear(10, 5, bias=False))), torch.randn(3, 10)
    gm = traced(model, x, trace_act_ckpt=True)
    found = infos(symbolic_profile(gm, torch.empty(8, 10, device="meta", requires_grad=True)))
    fc, relu, view = found["_0_fc"], found["relu"], found["view"]
    assert (fc.mod_dir, relu.module) == ("self.0.fc", "0")
    assert (fc.fwd_flop, fc.bwd_flop, fc.param_size) == (800, 1600, 200)
    assert (fc.saved_size, fc.output_size, fc.temp_size) == (320, 160, 160)
    assert (relu.saved_size, relu.output_size, relu.temp_size) == (160, 160, 0)
    assert (view.fwd_flop, view.output_size, view.temp_size) == (0, 0, 0)
    assert (fc.inputs[0].shape, fc.outputs[0].stride) == ((8, 10), (5, 1))
    assert model[0].fc.weight.grad is None


@pytest.mark.parametrize("tracer", [fx.symbolic_trace, lambda m: traced(m, torch.ones(2, 3, 8, 8))])
def test_the_totals_are_those_of_profile(tracer, capsys):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2))
    x = torch.randn(2, 3, 8, 8)
    found = infos(symbolic_profile(tracer(model), x, verbose=True)).values()
    whole = profile(model, (x,))
    assert sum(info.fwd_flop for info in found) == whole.forward_flops
    assert sum(info.bwd_flop for info in found) == whole.backward_flops
    assert sum(info.saved_size for info in found) == whole.saved_bytes
    assert f"{whole.forward_flops:,}" in capsys.readouterr().out.splitlines()[-1]
    assert model[1].num_batches_tracked == 0


def test_a_branch_on_values_is_followed_as_traced():
    model = Apply(lambda m, x: x.exp() if m.fc(x).max().item() < 99 else x, fc=nn.Linear(2, 2))
    gm = symbolic_profile(traced(model, torch.ones(2)), torch.ones(2))
    assert infos(gm)["exp"].output_size == 8
    with pytest.raises(UsageError, match="takes"):
        symbolic_profile(gm)
