import json

import pytest
import transformers as hf

from torchparity import UsageError, check
from torchparity.load import hub

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
TINY = {
    "text": lambda: hf.BertForMaskedLM(hf.BertConfig(vocab_size=99, **SMALL)),
    "causal": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=99, **SMALL)),
    "vision": lambda: hf.ViTModel(hf.ViTConfig(image_size=32, **SMALL)),
    "encoder-decoder": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=99, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    ),
    "speech": lambda: hf.Wav2Vec2ForCTC(
        hf.Wav2Vec2Config(conv_dim=(8,) * 7, num_conv_pos_embedding_groups=2, **SMALL)
    ),
    "two towers": lambda: hf.CLIPModel(
        hf.CLIPConfig(text_config=SMALL, vision_config={"image_size": 64, **SMALL})
    ),
}


@pytest.mark.parametrize("kind", TINY)
def test_a_folder_needs_no_further_options(tmp_path, kind):
    TINY[kind]().save_pretrained(tmp_path)
    report = check(f"hf:{tmp_path}", on="export")
    assert report.ok and "gradients" in report.results[0].checked, str(report)


@pytest.mark.parametrize("make", [hub.load, hub.build])
def test_kernel_repositories_are_off(tmp_path, make):
    TINY["causal"]().save_pretrained(tmp_path)
    model, _ = make(str(tmp_path), {})
    assert not model.use_kernels


def test_a_cache_among_the_outputs(tmp_path):
    TINY["causal"]().save_pretrained(tmp_path)
    report = check(f"hf:{tmp_path}", init={"use_cache": True}, on="export,fp16", rtol=1e-9)
    assert report.results[0].status == "pass"
    assert any(d.name.endswith("layers.0.keys") for d in report.results[1].differences)


def test_a_repositorys_code_is_never_run(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    with pytest.raises(UsageError, match="never runs"):
        check(f"hf:{tmp_path}", on="export")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "on"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "export,compile,onnx,bf16"),
        ("distilbert/distilgpt2", "export,onnx"),
        ("microsoft/resnet-50", "export,onnx"),
        ("google-t5/t5-small", "export,onnx"),
        ("openai/whisper-tiny", "export,onnx"),
    ],
)
def test_pretrained_models_pass(name, on):
    report = check(f"hf:{name}", on=on)
    assert report.ok, str(report)
