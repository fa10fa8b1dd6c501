import copy
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint as checkpointing
from kit import Apply
from torch import nn
from torch.utils.checkpoint import checkpoint as recompute
from trace_kit import assert_same_run, faithful, traced

from torchparity.trace import TraceError, node_info


def blocks(forward):
    layers = {name: nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout()) for name in "abc"}
    return Apply(forward, **layers)


def saved_bytes(model, x):
    sizes = {}

    def pack(tensor):
        if not isinstance(tensor, nn.Parameter):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        output = model(x)
    output.sum().backward()
    return sum(sizes.values())


def regions(gm):
    return {n.target: node_info(n).activation_checkpoint for n in gm.graph.nodes}


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("outer", [False, True])
def test_nested_regions_save_what_eager_saves(outer, inner):
    def middle(m, x, scale, name, nothing):
        y = checkpointing.checkpoint(getattr(m, name), x, use_reentrant=inner)
        return recompute(m.b, y, use_reentrant=inner) * scale * x.size(0), x.sin()

    model = blocks(
        lambda m, x: m.c(sum(recompute(middle, m, x, 2, "a", None, use_reentrant=outer)))
    )
    x = torch.randn(64, 4, requires_grad=True)
    gm = faithful(model, x, trace_act_ckpt=True)
    assert [regions(gm)[name] for name in ("a.0", "b.0", "c.0")] == [(0, 0), (0, 1), ()]
    assert "def checkpoint_0_1(" in gm.code
    assert_same_run(gm, model, torch.randn(3, 4, requires_grad=True))
    flat = faithful(model, x)
    assert "checkpoint" not in flat.code
    assert saved_bytes(gm, x) == saved_bytes(model, x) < saved_bytes(flat, x) / 2


def test_sequential_segments_and_options():
    def forward(m, x):
        x = checkpointing.checkpoint_sequential([m.a, m.b, m.c], 3, x, use_reentrant=False)
        return recompute(
            F.gelu, x, approximate="tanh", use_reentrant=False, preserve_rng_state=False
        )

    gm = faithful(blocks(forward), torch.randn(3, 4), trace_act_ckpt=True)
    assert gm.code.count("use_reentrant=False") == 3 and "preserve_rng_state=False" in gm.code


def test_a_selective_policy_is_kept():
    policy = partial(
        checkpointing.create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default]
    )
    model = blocks(lambda m, x: recompute(m.a, x, use_reentrant=False, context_fn=policy))
    assert "context_fn=" in faithful(model, torch.randn(3, 4), trace_act_ckpt=True).code


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("dummy", [False, True])
def test_a_reentrant_region_has_gradients_exactly_when_eager_has(dummy):
    def forward(m, x):
        extra = [m.c[0].bias] * dummy
        return m.b(
            recompute(lambda y, *_: F.linear(y, m.a[0].weight), x, *extra, use_reentrant=True)
        )

    faithful(blocks(forward), torch.randn(3, 4), trace_act_ckpt=True)


def test_a_gradient_that_eager_drops_is_not_made_up():
    def forward(m, x):
        hidden = m.a[0].bias + 1
        return recompute(lambda y: y * hidden, x, use_reentrant=True) + hidden

    faithful(blocks(forward), torch.randn(3, 4, requires_grad=True), trace_act_ckpt=True)
    with pytest.raises(TraceError, match="closes over"):
        traced(blocks(forward), torch.randn(3, 4), trace_act_ckpt=True)


def frozen_middle(m, x):
    x = m.a(x)
    with torch.no_grad():
        scale = m.b(x)
    return m.c(x * scale)


@pytest.mark.parametrize(("start", "end"), [(1, 4), (2, 6), (6, 11), (1, 13)])
def test_a_pass_can_move_the_annotations(start, end):
    model, x = blocks(frozen_middle), torch.randn(64, 4, requires_grad=True)
    gm = traced(model, x)
    for node in list(gm.graph.nodes)[start:end]:
        node.meta["info"].activation_checkpoint = (0,)
    gm.recompile()
    for restored in (gm, copy.deepcopy(gm), pickle.loads(pickle.dumps(gm))):
        assert restored.code.count("def checkpoint_0(") == 1
        assert_same_run(restored, model, x)
    assert saved_bytes(gm, x) < saved_bytes(model, x)


def test_a_new_node_joins_the_region_around_it_and_a_copy_has_its_own_annotations():
    model = blocks(lambda m, x: recompute(m.a, x, use_reentrant=False))
    gm = traced(model, torch.randn(3, 4), trace_act_ckpt=True)
    twin = copy.deepcopy(gm)
    for node in twin.graph.nodes:
        node_info(node).activation_checkpoint = ()
    tanh = next(node for node in gm.graph.nodes if node.target == "a.1")
    with gm.graph.inserting_before(tanh):
        tanh.args = (gm.graph.call_function(torch.relu, tanh.args),)
    assert gm.recompile().src.count("def checkpoint") == 1
    assert "checkpoint" not in twin.recompile().src
