"""Run by `make test-latest`, since torchvision needs the latest torch."""

import pytest
import torch
from trace_kit import assert_same_run, traced

pytestmark = pytest.mark.vision

# The side of the image, for those that need more than 32.
TORCHVISION = dict.fromkeys(
    """resnet18 resnext50_32x4d squeezenet1_1 densenet121 googlenet shufflenet_v2_x0_5 mnasnet0_5
    mobilenet_v2 mobilenet_v3_small efficientnet_b0 efficientnet_v2_s regnet_y_400mf convnext_tiny
    swin_t swin_v2_t lraspp_mobilenet_v3_large""".split(),  # noqa: SIM905
    32,
) | {"alexnet": 64, "inception_v3": 75}
SIZED = """vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 resmlp_12_224 gmlp_ti16_224
    cait_xxs24_224 xcit_nano_12_p16_224 pit_ti_224 eva02_tiny_patch14_224 levit_128s"""
TIMM = """dla34 ghostnet_050 rexnet_100 res2net50_48w_2s resnest14d nf_regnet_b0 repvgg_a0
    hrnet_w18_small dpn68 ese_vovnet19b_dw poolformer_s12 mobilevit_xxs convnextv2_atto pvt_v2_b0
    edgenext_xx_small efficientvit_b0 fastvit_t8 tf_efficientnet_lite0"""


def assert_traces(model, side):
    for train in (False, True):
        gm = traced(model.train(train), torch.empty(2, 3, side, side, device="meta"))
        assert_same_run(gm, model, torch.randn(3, 3, side, side), calls=1)


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(name):
    import torchvision

    options = {"weights_backbone": None} if "lraspp" in name else {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": name == "googlenet", "init_weights": False}
    assert_traces(torchvision.models.get_model(name, num_classes=5, **options), TORCHVISION[name])


def test_torchvisions_transformer():
    import torchvision

    model = torchvision.models.VisionTransformer(32, 16, 2, 2, 16, 32, num_classes=5)
    torch.nn.init.normal_(model.heads.head.weight)
    assert_traces(model, 32)


@pytest.mark.parametrize("name", SIZED.split() + TIMM.split())
def test_timm(name):
    import timm

    side = 56 if "eva" in name else 64
    options = {"img_size": side} if name in SIZED.split() else {}
    assert_traces(timm.create_model(name, num_classes=5, **options), side)
