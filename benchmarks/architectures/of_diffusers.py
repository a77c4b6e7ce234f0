"""The denoisers and autoencoders of diffusers."""

from collections.abc import Mapping
from typing import Any

import diffusers
import torch

from benchmarks.architectures.entry import SIZES, Architecture, Input, image

_LATENT_SIZES = SIZES | {"height": (16, 16, 32, 15, 4), "width": (24, 24, 16, 19, 4)}
_TIME = Input(("batch",), lambda shape: torch.rand(shape) * 100)
_TEXT = Input(("batch", "length", 32))
_POOLED = Input(("batch", 32))
_VIDEO = Input(("batch", 4, 2, "height", "width"))


def _model(name: str, arguments: Mapping[Any, Any], **options: Any) -> Architecture:
    def build() -> Any:
        return getattr(diffusers, name)(**options)

    return Architecture(f"diffusers/{name}", build, arguments, _LATENT_SIZES)


def _denoising(latents: Input, **more: Any) -> dict[Any, Any]:
    return {0: latents, "timestep": _TIME, "encoder_hidden_states": _TEXT, **more}


_TWO_LEVELS: dict[str, Any] = {
    "block_out_channels": (16, 32),
    "layers_per_block": 1,
    "norm_num_groups": 8,
}
_CROSS_DOWN: dict[str, Any] = _TWO_LEVELS | {
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "cross_attention_dim": 32,
    "attention_head_dim": 2,
}
_CODER: dict[str, Any] = _TWO_LEVELS | {
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
}
_ONE_BLOCK: dict[str, Any] = {
    "num_layers": 1,
    "num_attention_heads": 2,
    "attention_head_dim": 16,
    "in_channels": 4,
    "out_channels": 4,
}

ARCHITECTURES = [
    _model(
        "UNet2DModel",
        {0: image(), 1: _TIME},
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        **_TWO_LEVELS,
    ),
    _model(
        "UNet2DConditionModel",
        _denoising(image(4)),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        **_CROSS_DOWN,
    ),
    _model(
        "ControlNetModel",
        _denoising(image(4), controlnet_cond=image()),
        conditioning_embedding_out_channels=(8,),
        **_CROSS_DOWN,
    ),
    _model("T2IAdapter", {0: image()}, channels=[16, 32], num_res_blocks=1, downscale_factor=2),
    _model("AutoencoderKL", {0: image()}, **_CODER),
    _model("VQModel", {0: image()}, num_vq_embeddings=16, **_CODER),
    _model(
        "AutoencoderTiny",
        {0: image()},
        encoder_block_out_channels=(16, 16),
        decoder_block_out_channels=(16, 16),
        num_encoder_blocks=(1, 1),
        num_decoder_blocks=(1, 1),
    ),
    _model(
        "DiTTransformer2DModel",
        {
            0: Input(("batch", 4, 16, 16)),
            1: _TIME,
            2: Input(("batch",), lambda s: torch.randint(9, s)),
        },
        sample_size=16,
        **_ONE_BLOCK,
    ),
    _model(
        "PixArtTransformer2DModel",
        _denoising(image(4), added_cond_kwargs={"resolution": None, "aspect_ratio": None}),
        sample_size=16,
        cross_attention_dim=32,
        caption_channels=32,
        **_ONE_BLOCK,
    ),
    _model(
        "SD3Transformer2DModel",
        _denoising(image(4), pooled_projections=_POOLED),
        sample_size=16,
        joint_attention_dim=32,
        caption_projection_dim=32,
        pooled_projection_dim=32,
        **_ONE_BLOCK,
    ),
    _model(
        "FluxTransformer2DModel",
        _denoising(
            Input(("batch", "frames", 4)),
            timestep=Input(("batch",), lambda shape: torch.rand(shape) / 10),
            pooled_projections=_POOLED,
            img_ids=Input(("frames", 3)),
            txt_ids=Input(("length", 3)),
        ),
        num_single_layers=1,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        axes_dims_rope=(4, 6, 6),
        **_ONE_BLOCK,
    ),
    _model(
        "SanaTransformer2DModel",
        _denoising(image(4)),
        num_cross_attention_heads=2,
        cross_attention_head_dim=16,
        cross_attention_dim=32,
        caption_channels=32,
        **_ONE_BLOCK,
    ),
    _model(
        "WanTransformer3DModel",
        _denoising(_VIDEO),
        text_dim=32,
        freq_dim=32,
        ffn_dim=32,
        rope_max_seq_len=32,
        **_ONE_BLOCK,
    ),
    _model(
        "CogVideoXTransformer3DModel",
        _denoising(Input(("batch", 2, 4, "height", "width"))),
        time_embed_dim=16,
        text_embed_dim=32,
        use_rotary_positional_embeddings=True,
        **_ONE_BLOCK,
    ),
]
