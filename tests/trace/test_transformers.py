import copy
import pickle

import pytest
import torch
import transformers
from trace_kit import assert_same_run

from torchparity.core.errors import Refused
from torchparity.trace import register_leaf_module, symbolic_profile, symbolic_trace, unregister

LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 50}
ATTENTION = LAYERS | {"num_attention_heads": 2, "intermediate_size": 32}
WHISPER = {"d_model": 16, "vocab_size": 50, "num_mel_bins": 4, "max_source_positions": 6}
WHISPER |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 1)
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(2, 50, (batch, length)), "attention_mask": mask}


def translation(batch, length):
    return text(batch, length) | {"decoder_input_ids": torch.randint(2, 50, (batch, length - 1))}


def speech(batch, length):
    ids = torch.randint(2, 50, (batch, length))
    return {"input_features": torch.randn(batch, 4, 12), "decoder_input_ids": ids}


def images(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 16, 16)}


FAMILIES = {
    "BertForMaskedLM": (ATTENTION, text),
    "GPT2LMHeadModel": ({"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 50}, text),
    "LlamaForCausalLM": (ATTENTION, text),
    "T5ForConditionalGeneration": (
        {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 50},
        translation,
    ),
    "ViTForImageClassification": (ATTENTION | {"image_size": 16, "patch_size": 8}, images),
    "WhisperForConditionalGeneration": (WHISPER | {"decoder_start_token_id": 1}, speech),
    "MixtralForCausalLM": (ATTENTION | {"num_key_value_heads": 1, "num_local_experts": 4}, text),
    "ResNetForImageClassification": (
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        images,
    ),
    "SwinForImageClassification": (
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
        | {"depths": [2, 2], "num_heads": [1, 2]},
        images,
    ),
    "MambaForCausalLM": (LAYERS | {"state_size": 4}, text),
}


def build(name):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**FAMILIES[name][0]))


@pytest.mark.parametrize("train", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_matches_in_outputs_and_gradients(name, train):
    model, inputs = build(name).train(train), FAMILIES[name][1]
    gm = symbolic_trace(model, meta_args=inputs(2, 7))
    assert_same_run(gm, model, **inputs(2, 7))
    # Mamba loops over the sequence.
    assert_same_run(gm, model, **inputs(3, 7 if "Mamba" in name else 9))


def test_the_output_classes_survive_pickling():
    model, inputs = build("LlamaForCausalLM").eval(), text(2, 7)
    gm = pickle.loads(pickle.dumps(symbolic_trace(model, meta_args=inputs)))
    output = gm(**inputs)
    assert type(output) is type(model(**inputs)) and output[0] is output.logits
    assert output.past_key_values.get_seq_length() == 7
    assert output.past_key_values is not gm(**inputs).past_key_values


def test_a_mask_that_was_skipped_is_not_ignored():
    model, inputs = build("BertForMaskedLM").eval(), text(2, 7)
    unpadded = inputs | {"attention_mask": torch.ones(2, 7, dtype=torch.long)}
    with pytest.raises(Refused, match="masking_utils"):
        symbolic_trace(model, meta_args=unpadded)(**inputs)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    model, inputs = build("LlamaForCausalLM").train(), text(2, 7)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    gm = symbolic_trace(model, meta_args=inputs, trace_act_ckpt=True)
    assert gm.code.count(f"use_reentrant={reentrant}") == 2
    assert_same_run(gm, model, **inputs)


def test_a_decoder_layer_as_a_leaf():
    model, inputs = build("LlamaForCausalLM").eval(), text(2, 7)
    layer = register_leaf_module(type(model.model.layers[0]))
    try:
        gm = symbolic_trace(model, {"use_cache": False}, inputs)
    finally:
        unregister(layer)
    assert "model.layers.1" in [node.target for node in gm.graph.nodes]
    assert_same_run(gm, model, fixed={"use_cache": False}, **inputs)


def test_a_model_without_data():
    real, inputs = build("LlamaForCausalLM").eval(), text(2, 7)
    gm = symbolic_trace(copy.deepcopy(real).to("meta"), meta_args=inputs)
    nodes = symbolic_profile(gm, *inputs.values()).graph.nodes
    head = next(node for node in nodes if node.target == "lm_head")
    assert head.meta["info"].fwd_flop == 2 * 14 * 16 * 50
