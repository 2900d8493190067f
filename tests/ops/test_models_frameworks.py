"""The GPT-2 and ResNet examples, with their published weights, against independent versions."""

import gc
import re
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, host
from torch.nn import functional

import polyarray as pa

EXAMPLES = ROOT / "docs" / "examples"
PROMPT, LENGTH = "The best way to learn a language is", 6
PHOTO = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")


@pytest.fixture(scope="module")
def gpt2():
    """Give the example, its folder, and the tokens, logits and text that transformers finds."""
    from transformers import GPT2LMHeadModel, PreTrainedTokenizerFast

    example = runpy.run_path(EXAMPLES / "gpt2.py")
    folder = example["fetch"]("distilbert/distilgpt2")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    model, tokens = (
        GPT2LMHeadModel.from_pretrained(folder),
        torch.tensor([tokenizer.encode(PROMPT)]),
    )
    with torch.no_grad():
        tokens = model.generate(tokens, max_new_tokens=LENGTH, do_sample=False)
        logits = model(tokens).logits[0].numpy()
    del model
    return example, folder, np.int32(tokens[0].tolist()), logits, tokenizer.decode(tokens[0])


def test_gpt2_has_the_logits_and_the_text_of_transformers(gpt2, backend, capsys):
    example, folder, tokens, logits, text = gpt2
    with pa.use_backend(backend):
        example["main"]([PROMPT, "--tokens", str(LENGTH)])
        gc.collect()
        found = pa.jit(example["GPT2"](folder), fuse=False)(tokens)[0]
    assert capsys.readouterr().out == f"{text}\n"
    assert pa.backend_of(found).name == backend
    np.testing.assert_allclose(host(found), logits, rtol=0, atol=1e-3)


def plain_resnet(w, x):
    def layer(conv, norm, x, stride, padding):
        x = functional.conv2d(x, w[f"{conv}.weight"], None, stride, padding)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *[w[f"{norm}.{part}"] for part in parts])

    x = functional.max_pool2d(layer("conv1", "bn1", x, 2, 3).relu(), 3, 2, 1)
    for stage, index in np.ndindex(4, 2):
        block, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
        y = layer(f"{block}.conv1", f"{block}.bn1", x, stride, 1).relu()
        if stride == 2:
            x = layer(f"{block}.downsample.0", f"{block}.downsample.1", x, 2, 0)
        x = (x + layer(f"{block}.conv2", f"{block}.bn2", y, 1, 1)).relu()
    return functional.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def test_resnet_has_the_logits_of_torchs_own_functions(backend):
    example = runpy.run_path(EXAMPLES / "resnet.py")
    path = example["fetch"]("timm/resnet18.a1_in1k", "model.safetensors")
    image = example["read_image"](PHOTO)
    with pa.use_backend(backend):
        found = pa.jit(example["resnet"], fuse=False)(example["load"](path), image)
    assert pa.backend_of(found).name == backend
    expected = plain_resnet(load_file(path), torch.tensor(image).permute(0, 3, 1, 2))
    np.testing.assert_allclose(host(found), expected.numpy(), rtol=0, atol=1e-3)


def test_resnet_names_what_a_photo_shows_and_takes_a_folder(capsys, tmp_path):
    example = runpy.run_path(EXAMPLES / "resnet.py")
    example["main"]([str(PHOTO)])
    assert "military uniform" in capsys.readouterr().out
    weights = example["fetch"]("timm/resnet18.a1_in1k", "model.safetensors")
    (tmp_path / weights.name).symlink_to(weights)
    example["main"]([str(PHOTO), "--model", str(tmp_path)])
    assert "class 652" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["gpt2.py", "resnet.py"])
def test_a_model_names_no_framework(name):
    assert not re.search(r"\b(tf|tensorflow|jax|torch)\b", (EXAMPLES / name).read_text())
