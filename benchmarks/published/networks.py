"""Builds each model with its own library, with published weights or else seeded ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
import transformers
from diffusers import UNet2DModel
from torch import nn

from benchmarks.published import samples
from benchmarks.twins.published import FirstResult, load, load_gpt2

TOKENS = 128
# Untrained, a deep network amplifies any rounding, unless its residual branches start small.
RESIDUAL_SCALE = 0.2


@dataclass(frozen=True)
class Network:
    module: Any  # Takes the inputs in order, and returns one tensor.
    inputs: list[Any]
    weights: str  # Their repository, or "seeded".


def tokenize(repository: str, batch: int) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    passages = samples.passages(batch)
    return tokenizer(passages, truncation=True, max_length=TOKENS, return_tensors="pt")


def text_encoder(repository: str, batch: int) -> Network:
    tokens = tokenize(repository, batch)
    module = FirstResult(load(transformers.AutoModel, repository), *tokens.keys())
    return Network(module, list(tokens.values()), repository)


def gpt2(repository: str) -> Network:
    module = FirstResult(load_gpt2(repository, "sdpa"), "input_ids", use_cache=False)
    return Network(module, [tokenize(repository, 1)["input_ids"]], repository)


def image_encoder(repository: str) -> Network:
    module = FirstResult(load(transformers.AutoModel, repository), "pixel_values")
    return Network(module, [torch.from_numpy(samples.images(1))], repository)


def whisper_encoder(repository: str) -> Network:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    features = extractor(
        samples.sound(30), sampling_rate=samples.SAMPLES_PER_SECOND, return_tensors="pt"
    )
    module = FirstResult(load(transformers.WhisperModel, repository).encoder, "input_features")
    return Network(module, [features["input_features"]], repository)


def wav2vec2(repository: str) -> Network:
    model = load(transformers.Wav2Vec2ForCTC, repository)
    # Weight normalization serves only training, and cannot be pickled.
    convolution = model.wav2vec2.encoder.pos_conv_embed.conv
    nn.utils.parametrize.remove_parametrizations(convolution, "weight")
    convolution._load_state_dict_pre_hooks.clear()

    sound = torch.from_numpy(samples.sound(3))[None]
    return Network(FirstResult(model, "input_values"), [sound / sound.std()], repository)


def trained_classifier(name: str, batch: int) -> Network:
    module = timm.create_model(name, pretrained=True)
    return Network(module, [torch.from_numpy(samples.images(batch))], f"timm/{name}")


def calibrate_batch_norms(module: Any) -> None:
    """Gives each the statistics of what it receives, so that activations neither die nor grow."""
    for block in module.modules():
        if getattr(block, "has_skip", False):
            norms = [layer for layer in block.modules() if isinstance(layer, nn.BatchNorm2d)]
            norms[-1].weight.fill_(RESIDUAL_SCALE)
        if isinstance(block, nn.BatchNorm2d):
            block.momentum = 1.0
            block.bias.normal_(0.5, 0.2)
    module.train()(torch.from_numpy(samples.images(8, seed=1)))


def seeded_classifier(name: str, **options: Any) -> Network:
    module = timm.create_model(name, **options)
    if any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
        calibrate_batch_norms(module)

    # An exporter would drop or merge the biases that start as zeros, and the scales that are ones.
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.02 * torch.randn_like(parameter))
    return Network(module, [torch.from_numpy(samples.images(1))], "seeded")


def diffusion_unet() -> Network:
    """One step of denoising, at the size of DDPM's network for CIFAR-10."""
    model = UNet2DModel(
        sample_size=32,
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
    )
    inputs = [torch.randn(1, 3, 32, 32), torch.tensor([500])]
    return Network(FirstResult(model, "sample", "timestep"), inputs, "seeded")


BUILDERS: dict[str, Callable[[], Network]] = {
    "minilm-l6": partial(text_encoder, "sentence-transformers/all-MiniLM-L6-v2", 16),
    "bert-base": partial(text_encoder, "google-bert/bert-base-uncased", 1),
    "distilbert": partial(text_encoder, "distilbert/distilbert-base-uncased", 4),
    "distilgpt2": partial(gpt2, "distilbert/distilgpt2"),
    "dinov2-small": partial(image_encoder, "facebook/dinov2-small"),
    "whisper-tiny": partial(whisper_encoder, "openai/whisper-tiny"),
    "wav2vec2-base": partial(wav2vec2, "facebook/wav2vec2-base-960h"),
    "swin-t": partial(seeded_classifier, "swin_tiny_patch4_window7_224"),
    "resnet-18": partial(trained_classifier, "resnet18.a1_in1k", 8),
    "resnet-50": partial(trained_classifier, "resnet50.a1_in1k", 1),
    "mobilenet-v2": partial(seeded_classifier, "mobilenetv2_100"),
    "efficientnet-b0": partial(seeded_classifier, "efficientnet_b0"),
    "convnext-t": partial(seeded_classifier, "convnext_tiny", ls_init_value=RESIDUAL_SCALE),
    "diffusion-unet": diffusion_unet,
}


def build_network(name: str) -> Network:
    torch.manual_seed(0)
    with torch.no_grad():
        network = BUILDERS[name]()
    network.module.eval().requires_grad_(False)
    return network
