import time

import torch
from kit import Apply, Around, backend, blamed, result
from torch import nn

captures = []


def sinh_to_cosh(node):
    captures.extend([node] * (node.op == "output"))
    if node.target == "sinh":
        node.target = "cosh"


def test_the_first_of_two_faults_is_named():
    layers = [nn.Tanh(), Apply(lambda m, x: x.sinh()), nn.Tanh(), Apply(lambda m, x: x.sinh())]
    found = result(nn.Sequential(*layers), torch.randn(4), on=backend(sinh_to_cosh))
    assert blamed(found) == ("1", "sinh", "forward")
    assert found.culprit.file == __file__


def test_captures_grow_with_the_logarithm_of_the_depth():
    layers = [nn.Softsign() for _ in range(300)] + [Apply(lambda m, x: x.sinh())]
    captures.clear()
    found = result(nn.Sequential(*layers), torch.randn(4), on=backend(sinh_to_cosh))
    assert blamed(found)[:2] == ("300", "sinh") and len(captures) <= 8


def test_a_shared_module_that_is_wrong_on_one_of_its_calls():
    def narrow_only(node):
        if node.target == "sinh" and node.meta["example_value"].shape[-1] == 2:
            node.target = "cosh"

    def twice(m, x):
        x = m.shared(x)
        return m.shared(x[:2])

    model = Apply(twice, shared=Apply(lambda m, x: x.sinh()))
    assert blamed(result(model, torch.rand(4), on=backend(narrow_only)))[:2] == ("shared", "sinh")


def test_a_fault_of_fusion_across_modules_gives_the_smallest_span():
    def fuse(node):
        if node.target == "log" and getattr(node.args[0], "target", None) == "exp":
            node.target = "log1p"

    pair = nn.Sequential(Apply(lambda m, x: x.sin().exp()), Apply(lambda m, x: x.log().cos()))
    found = result(Around(pair), torch.randn(4, 8), on=backend(fuse))
    assert blamed(found) == ("body.1.1", "log", "forward")
    assert found.culprit.span == ["exp", "log"]


def test_a_slight_inaccuracy_is_not_taken_for_the_cause_of_a_gross_one():
    def both(node):
        sinh_to_cosh(node)
        if node.target == "mul":
            node.args = (node.args[0], 2.00002)

    model = nn.Sequential(Apply(lambda m, x: x.mul(2)), Apply(lambda m, x: x.sinh()))
    assert blamed(result(model, torch.randn(16), on=backend(both)))[:2] == ("1", "sinh")


def test_the_verdict_stands_when_only_the_whole_model_fails():
    def whole_only(node):
        if node.target is torch.tanh and sum(n.op == "placeholder" for n in node.graph.nodes) > 3:
            node.target = torch.sigmoid if "first" in str(node.graph) else node.target

    found = result(Around(nn.Identity()), torch.randn(4, 8), on=backend(whole_only))
    assert found.status == "fail" and "a guess" in found.culprit.detail


def test_the_best_answer_so_far_is_kept_when_time_runs_out():
    def slow_on_single_ops(node):
        sinh_to_cosh(node)
        if node.op == "output" and "l_m_" in str(node.graph) and "tanh" not in str(node.graph):
            time.sleep(60)

    model = Around(Apply(lambda m, x: x.exp().sinh()))
    found = result(model, torch.randn(4, 8), on=backend(slow_on_single_ops), search_time=8)
    assert (found.status, found.culprit.op) == ("fail", None)
    assert found.culprit.module.startswith("body") and "ran out of time" in found.notes[0]
