"""Each private API behind data-free tensors still does what we rely on."""

import torch
from torch import nn

from torchparity._torch import meta_modes, meta_ops, meta_tensors
from torchparity._torch.dispatch import AtenMode, aten


class Names(AtenMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def run(self, op, args, kwargs):
        self.seen.append(meta_ops.schema_of(op).name)
        return op(*args, **kwargs)


class Shell(torch.Tensor):
    __torch_function__ = meta_tensors.no_torch_function
    __torch_dispatch__ = classmethod(lambda *_: None)


def test_a_shell_has_a_layout_and_can_borrow_a_storage():
    shell, real = meta_tensors.make_shell(Shell, (2, 3), (1, 2), 1, None, torch.int8), torch.ones(2)
    assert (shell.stride(), shell.storage_offset(), shell.is_cpu) == ((1, 2), 1, True)
    assert meta_tensors.has_python_dispatch(shell) and meta_tensors.is_only_view(real)
    meta_tensors.share_storage(shell, real)
    meta_tensors.set_lazy_bits(shell, False, True)
    assert meta_tensors.storage_id(shell) == meta_tensors.storage_id(real)
    assert shell.shape == (2, 3) and shell.is_neg() and not meta_tensors.is_only_view(real)


def test_swapping_and_marking():
    first, second = torch.ones(1), torch.ones(2)
    shell = meta_tensors.make_shell(Shell, (1,))
    meta_tensors.swap_contents(first, second)
    meta_tensors.mark_parameter(shell)
    assert first.shape == (2,) and isinstance(shell, nn.Parameter)


def test_autograd_tells_which_leaf_it_writes():
    leaf, seen = torch.ones(1, requires_grad=True), []

    def hook(_):
        seen.append(meta_tensors.accumulating_into())
        meta_tensors.after_backward(lambda: seen.append("done"))

    leaf.register_post_accumulate_grad_hook(hook)
    leaf.sum().backward()
    assert seen[0] is leaf and seen[1:] == ["done"]


def test_nodes_are_numbered_in_order():
    first = torch.ones(1, requires_grad=True).exp()
    assert meta_tensors.is_newest_output(first.exp()) and not meta_tensors.is_newest_output(first)


def test_schemas():
    out, view = (meta_ops.schema_of(aten(name)) for name in ("add.out", "t"))
    assert (out.written, out.outs, out.returned) == (("out",),) * 3
    assert "pointwise" in out.tags and view.is_view and not out.is_view
    assert meta_ops.overloads("aten::add.out") == [out.op]


def test_a_kernel_runs_in_parts_that_only_one_mode_sees():
    schema, x = meta_ops.schema_of(aten("select_backward")), torch.ones(2)
    with Names() as outer, meta_ops.only_mode(inner := Names()):
        schema.call((x, [3, 2], 0, 1), {}, schema.explicit_kernel())
    assert "copy_" in inner.seen and not outer.seen


def test_convolution_backends_and_finished_work():
    x = torch.ones(2, 3, 4, 4).to(memory_format=torch.channels_last)
    pair, settings = [x, torch.ones(2, 3, 1, 1)], ([1], [0], [1], False, [0], 1)
    assert meta_ops.convolution_is_channels_last([*pair, None], pair, settings)[1]
    assert torch.distributed.Work.unbox(meta_ops.finished_work()).wait()


def test_linear_has_an_autograd_kernel_of_its_own():
    x, weight = torch.ones(2, 3, requires_grad=True), torch.ones(4, 3)
    assert meta_ops.schema_of(aten("linear")).has_kernel("Autograd")
    assert meta_modes.linear_as_one_op(x, weight, None).grad_fn.name() == "LinearBackward0"
    assert meta_modes.parts_are_unseen(0)
    with torch.autograd.graph.save_on_cpu():
        assert not meta_modes.parts_are_unseen(0)


def test_a_modules_calls_can_be_wrapped():
    module = nn.Identity()
    meta_modes.around_calls(module, lambda call, x: call(x) + 1)
    assert module(1) == 2


def test_the_corners_that_the_mode_reaches():
    assert all(callable(getattr(owner, name)) for owner, name, _ in meta_modes.stand_ins(object))
    assert meta_modes.unguarded(nn.functional.relu)(torch.tensor(-1.0)) == 0
    with torch.device("meta"):
        assert meta_modes.default_device().type == "meta" and torch.ones in meta_modes.factories()
