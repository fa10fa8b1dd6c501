import copy
import threading

import pytest
import torch
import zoo
from kit import Apply, Around, blamed, on_its_own, passes, result
from torch import nn

from torchparity import check, sim
from torchparity._torch import private_use


def test_a_check_needs_no_set_up_and_leaves_this_process_as_it_was():
    class Local(nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    model = Local(4, 4)
    model(torch.ones(4)).sum().backward()
    report = check(Apply(lambda m, x: m.fc(x), fc=model), torch.randn(2, 4), on="sim,bf16,sim+fp16")
    assert [(r.target, r.status) for r in report.results] == [
        (name, "pass") for name in ("sim", "bf16", "sim+fp16")
    ]
    assert private_use.occupant() is None and not sim.is_installed()
    assert torch.autograd.is_multithreading_enabled()


def test_lines_survive_the_trip_to_the_other_process():
    found = result(Around(Apply(lambda m, x: x + torch.arange(8))), torch.randn(2, 8), on="sim")
    assert (found.status, blamed(found)) == ("error", ("body.1", "add", "forward"))
    assert found.culprit.file == __file__ and "made by arange" in found.culprit.detail


def test_a_model_that_cannot_be_sent_is_a_skip_with_the_way_out():
    model = nn.Linear(2, 2)
    model.lock = threading.Lock()
    found = result(model, torch.ones(2), on="sim")
    assert found.status == "skip" and "sim.install()" in found.reason


@on_its_own
def test_it_keeps_a_real_devices_rules():
    x = torch.arange(6.0).view(2, 3).to("sim")
    for mixing in (
        lambda: x + torch.ones(3),
        lambda: torch.cat([x, torch.ones(1, 3)]),
        lambda: torch.ones(()).add_(x.sum()),
        lambda: torch.ones(5)[x.long()],
        lambda: nn.Linear(3, 3)(x),
    ):
        with pytest.raises(RuntimeError, match="device"):
            mixing()
    with pytest.raises(TypeError):
        x.numpy()
    assert (x[torch.tensor([1])] * torch.tensor(2.0) % 7).tolist() == [[6, 1, 3]]


@on_its_own
def test_it_behaves_like_a_tensor():
    x = torch.zeros(2, 3, device="sim")
    x[:, 1].add_(1)
    assert x.to("cpu", non_blocking=True).tolist() == [[0, 1, 0]] * 2
    assert torch.mul(x, 2, out=torch.empty(0, device="sim")).sum().item() == 4
    assert (torch.tensor([1j], device="sim").conj() + 1).item() == 1 - 1j
    assert torch.tensor([1j], device="sim").conj().imag.cpu().item() == -1
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2))
    model[1].weight = model[0].weight
    twin = copy.deepcopy(model.to("sim"))
    twin[2].running_var.zero_()
    assert twin[1].weight is twin[0].weight and model[2].running_var.tolist() == [1, 1]
    assert not torch.accelerator.is_available()


@on_its_own
def test_the_cpus_autocast_does_not_reach_it():
    x = torch.randn(8, 8, device="sim")
    plain = x @ x, x.half().prod()
    with torch.autocast("cpu"):
        torch.testing.assert_close((x @ x, x.half().prod()), plain, rtol=0, atol=0)


@on_its_own
def test_its_autocast_takes_the_mixtures_that_cudas_does():
    x, rows = torch.randn(3, 3, device="sim"), torch.zeros(3, 3, dtype=torch.long, device="sim")
    half = x.half()
    with torch.autocast("sim", torch.float16):
        wide = [
            x.scatter_add(0, rows, half),
            x.index_put((rows[0],), half),
            nn.Bilinear(3, 3, 2, device="sim")(half, x),
            torch.tensordot(half, x, 1),
            nn.functional.pdist(half),
            nn.functional.multi_margin_loss(half, rows[0]),
            nn.functional.interpolate(half[None, None], 2, mode="bilinear", antialias=True),
            half.expm1(),
        ]
        low = [torch.linalg.vecdot(half, x), torch.tensordot(half, half, 1)]
    assert {t.dtype for t in wide} == {torch.float32} and {t.dtype for t in low} == {torch.float16}


def _resnet():
    import transformers as hf

    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=4)
    return hf.ResNetForImageClassification(config), torch.randn(4, 3, 32, 32)


def _bert():
    import transformers as hf

    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "intermediate_size": 32, "vocab_size": 50}
    config = hf.BertConfig(num_labels=4, **sizes)
    return hf.BertForSequenceClassification(config), torch.randint(50, (4, 9))


def _lstm():
    model, (x,) = zoo.lstm()
    return Apply(lambda m, x: [m.rnn(x)[:, -1]], rnn=model), torch.cat([x, -x[:1]])


@pytest.mark.parametrize("build", [_resnet, _bert, _lstm])
@on_its_own
def test_it_trains(build):
    model, x = build()
    model, x, labels = model.to("sim"), x.to("sim"), torch.arange(4, device="sim")
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(30):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(x)[0], labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4


@pytest.mark.parametrize("build", zoo.MODELS)
@on_its_own
def test_healthy_families_pass_in_train_mode(build):
    model, args = build()
    passes(model, *args, on="sim,sim+fp16,sim+amp-bf16")


@on_its_own
def test_it_combines_with_graphs_and_shares_draws():
    model, x = (
        Around(Apply(lambda m, x: nn.functional.dropout(x) + torch.randn_like(x))),
        torch.randn(4, 8),
    )
    assert passes(model, x, on="sim").unchecked == {}
    passes(model, x, on="export+sim,compile=aot_eager+sim+bf16")
    assert {r.status for r in check(model, x, on="compile+sim,onnx+sim").results} == {"skip"}
