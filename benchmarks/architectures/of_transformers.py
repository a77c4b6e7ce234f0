"""The architectures of transformers: each class with its default configuration, made small."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from benchmarks.architectures.entry import (
    FIRST_WORD,
    SIZES,
    VOCABULARY,
    Architecture,
    Input,
    Shape,
    image,
    mask,
    square,
    words,
)

# Each configuration takes those of these settings that it has.
_SMALL = {
    name: value
    for value, names in [
        (VOCABULARY, "vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size"),
        (1, "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers"),
        (1, "num_decoder_layers num_encoder_layers"),
        (32, "hidden_size n_embd d_model dim emb_dim embedding_size word_embed_proj_dim"),
        (32, "projection_dim pooler_hidden_size encoder_hidden_size"),
        (48, "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim d_inner"),
        (16, "moe_intermediate_size shared_expert_intermediate_size"),
        (2, "num_attention_heads n_head n_heads num_heads num_key_value_heads"),
        (2, "encoder_attention_heads decoder_attention_heads"),
        (16, "head_dim d_kv d_head"),
        (4, "num_local_experts num_experts n_routed_experts"),
        (2, "num_experts_per_tok"),
    ]
    for name in names.split()
}


def _settings(default: Any, wanted: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in vars(default).items():
        if isinstance(value, transformers.PretrainedConfig):
            part = _settings(value, wanted.get(name, {}))
            settings[name] = {"model_type": value.model_type, **part}
        elif name in _SMALL and isinstance(value, int):
            settings[name] = _SMALL[name]
        elif name.endswith("token_id") and isinstance(value, int) and value >= VOCABULARY:
            settings[name] = value % FIRST_WORD
    parts = {name for name, value in settings.items() if isinstance(value, dict)}
    return settings | {name: value for name, value in wanted.items() if name not in parts}


def _model(
    name: str, arguments: Mapping[Any, Any], sizes: Any = SIZES, **settings: Any
) -> Architecture:
    def build() -> Any:
        model_class = getattr(transformers, name)
        configure = model_class.config_class
        return model_class(configure(**_settings(configure(), settings)))

    return Architecture(f"transformers/{name}", build, arguments, sizes)


def _models(names: str, arguments: Mapping[Any, Any], **settings: Any) -> list[Architecture]:
    return [_model(name, arguments, **settings) for name in names.split()]


_TEXT = {"input_ids": words("batch", "length"), "attention_mask": mask("batch", "length")}
_UNMASKED = {"input_ids": words("batch", "length")}
_TARGET = {"decoder_input_ids": words("batch", "target")}
_IMAGE = {"pixel_values": image()}
_WAVE = {"input_values": Input(("batch", "samples"))}

_ENCODERS = [
    *_models(
        """BertForMaskedLM RobertaForSequenceClassification DistilBertForQuestionAnswering
        AlbertModel ElectraForPreTraining DebertaV2Model MPNetModel XLMRobertaModel XLMModel
        XLNetLMHeadModel RoFormerModel ConvBertModel LayoutLMModel""",
        _TEXT,
    ),
    _model("DebertaModel", _TEXT, relative_attention=True, pos_att_type=["c2p", "p2c"]),
    _model("MobileBertModel", _TEXT, intra_bottleneck_size=16),
    _model("ModernBertForMaskedLM", _TEXT, num_hidden_layers=2, local_attention=8),
    _model(
        "EsmModel", _TEXT, vocab_size=VOCABULARY, pad_token_id=1, position_embedding_type="rotary"
    ),
    _model("FNetModel", _UNMASKED),
    _model("LongformerModel", _TEXT, attention_window=4),
]

_DECODERS = [
    *_models(
        """GPT2LMHeadModel GPTNeoXForCausalLM GPTBigCodeForCausalLM OPTForCausalLM BloomForCausalLM
        FalconForCausalLM MptForCausalLM Qwen2ForCausalLM Qwen3ForCausalLM GemmaForCausalLM
        PhiForCausalLM Phi3ForCausalLM StableLmForCausalLM Starcoder2ForCausalLM CohereForCausalLM
        Olmo2ForCausalLM GraniteForCausalLM Glm4ForCausalLM SmolLM3ForCausalLM XGLMForCausalLM
        BioGptForCausalLM""",
        _TEXT,
    ),
    _model("LlamaForCausalLM", _TEXT, num_key_value_heads=1),
    _model("MistralForCausalLM", _TEXT, sliding_window=8),
    _model("Gemma2ForCausalLM", _TEXT, num_hidden_layers=2, sliding_window=8),
    _model("Gemma3ForCausalLM", _TEXT, sliding_window=8),
    _model("GPTJForCausalLM", _TEXT, rotary_dim=8),
    _model("CodeGenForCausalLM", _TEXT, n_head=4, rotary_dim=4),
    _model("GPTNeoForCausalLM", _TEXT, attention_types=[[["local"], 1]], window_size=8),
]

_MIXTURES = [
    *_models(
        """MixtralForCausalLM Qwen2MoeForCausalLM Qwen3MoeForCausalLM OlmoeForCausalLM
        GraniteMoeForCausalLM""",
        _TEXT,
    ),
    _model("GptOssForCausalLM", _TEXT, sliding_window=8),
    _model("Llama4ForCausalLM", _TEXT, intermediate_size_mlp=48),
    _model(
        "DeepseekV3ForCausalLM",
        _TEXT,
        first_k_dense_replace=0,
        n_group=2,
        topk_group=1,
        kv_lora_rank=16,
        q_lora_rank=16,
        head_dim=64,
    ),
]

_STATE_SPACE = [
    *_models("MambaForCausalLM FalconMambaForCausalLM", _TEXT, intermediate_size=64),
    _model("Mamba2ForCausalLM", _TEXT, num_heads=4, n_groups=1, state_size=8, chunk_size=8),
    _model("RwkvForCausalLM", _UNMASKED, num_hidden_layers=2, attention_hidden_size=32),
    _model("RecurrentGemmaForCausalLM", _TEXT, num_hidden_layers=3, lru_width=32),
    _model(
        "JambaForCausalLM", _TEXT, num_hidden_layers=2, attn_layer_offset=1, use_mamba_kernels=False
    ),
    _model("Lfm2ForCausalLM", _TEXT, num_hidden_layers=2, full_attn_idxs=[1]),
    _model(
        "Qwen3NextForCausalLM",
        _TEXT,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
    ),
]

_SEQUENCE_TO_SEQUENCE = _models(
    """T5ForConditionalGeneration MT5ForConditionalGeneration BartForConditionalGeneration
    MBartForConditionalGeneration MarianMTModel PegasusForConditionalGeneration
    M2M100ForConditionalGeneration BlenderbotForConditionalGeneration
    LongT5ForConditionalGeneration""",
    _TEXT | _TARGET,
)

_STAGES: dict[str, Any] = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
_SWIN: dict[str, Any] = {"embed_dim": 16, "depths": [2, 2], "num_heads": [1, 2]}
_PATCHES: dict[str, Any] = {"image_size": 32, "patch_size": 8}
_RESNET = transformers.ResNetConfig(embedding_size=8, out_indices=[2, 3, 4], **_STAGES)

_VISION = [
    *_models(
        "ViTForImageClassification DeiTModel IJepaModel", _IMAGE, sizes=square(32), **_PATCHES
    ),
    _model("BeitModel", _IMAGE, square(32), use_relative_position_bias=True, **_PATCHES),
    *_models("Dinov2Model DINOv3ViTModel", _IMAGE, **_PATCHES),
    *_models("SwinForImageClassification Swinv2Model", _IMAGE, **_SWIN),
    *_models(
        "ConvNextModel ResNetForImageClassification SegformerForSemanticSegmentation",
        _IMAGE,
        num_attention_heads=[1, 1, 1, 1],
        **_STAGES,
    ),
    _model("MobileNetV1Model", _IMAGE, depth_multiplier=0.25),
    _model(
        "MobileViTModel",
        _IMAGE,
        hidden_sizes=[64, 80, 96],
        neck_hidden_sizes=[16, 16, 24, 48, 64, 80, 320],
        expand_ratio=2.0,
        num_attention_heads=4,
    ),
    _model("CvtModel", _IMAGE, embed_dim=[8, 16, 24], num_heads=[1, 2, 2], depth=[1, 2, 3]),
    _model("YolosForObjectDetection", _IMAGE, image_size=[64, 96], num_detection_tokens=5),
    _model(
        "DetrForObjectDetection",
        _IMAGE,
        backbone_config=_RESNET.to_dict(),
        use_timm_backbone=False,
        use_pretrained_backbone=False,
        backbone=None,
    ),
    _model(
        "RTDetrForObjectDetection",
        _IMAGE,
        backbone_config={"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4], **_STAGES},
        encoder_in_channels=[16, 24, 32],
        encoder_hidden_dim=32,
        decoder_in_channels=[32, 32, 32],
        num_queries=5,
    ),
    _model(
        "DepthAnythingForDepthEstimation",
        _IMAGE,
        backbone_config={
            "num_hidden_layers": 2,
            "out_indices": [1, 2],
            "reshape_hidden_states": False,
        },
        reassemble_hidden_size=32,
        reassemble_factors=[2, 1],
        neck_hidden_sizes=[16, 32],
        fusion_hidden_size=16,
    ),
    _model(
        "VideoMAEForVideoClassification",
        {"pixel_values": Input(("batch", 4, 3, "height", "width"))},
        square(32),
        num_frames=4,
        **_PATCHES,
    ),
    _model(
        "SamVisionModel",
        _IMAGE,
        square(32),
        num_hidden_layers=2,
        global_attn_indexes=[1],
        window_size=3,
        mlp_dim=48,
        **_PATCHES,
    ),
]

_CONVOLUTIONS: dict[str, Any] = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8}

_AUDIO = [
    *_models(
        "Wav2Vec2ForCTC HubertModel WavLMModel Wav2Vec2ConformerModel", _WAVE, **_CONVOLUTIONS
    ),
    _model("Wav2Vec2BertModel", {"input_features": Input(("batch", "frames", 160))}),
    _model(
        "WhisperForConditionalGeneration",
        {"input_features": Input(("batch", 80, 48)), **_TARGET},
        max_source_positions=24,
    ),
    _model(
        "Speech2TextForConditionalGeneration",
        {"input_features": Input(("batch", "frames", 80)), **_TARGET},
        conv_channels=32,
    ),
    _model(
        "MoonshineForConditionalGeneration",
        _WAVE | _TARGET,
        encoder_num_hidden_layers=1,
        decoder_num_hidden_layers=1,
        hidden_size=64,
    ),
    _model("ASTModel", {"input_values": Input(("batch", 48, 32))}, max_length=48, num_mel_bins=32),
    _model(
        "SpeechT5HifiGan",
        {"spectrogram": Input(("batch", "frames", 80))},
        upsample_initial_channel=16,
        upsample_rates=[4, 4],
        upsample_kernel_sizes=[8, 8],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]],
    ),
    _model(
        "EncodecModel",
        {"input_values": Input(("batch", 1, "samples"))},
        num_filters=4,
        upsampling_ratios=[5, 4],
        num_lstm_layers=1,
    ),
    _model(
        "DacModel",
        {"input_values": Input(("batch", 1, "samples"))},
        encoder_hidden_size=4,
        decoder_hidden_size=16,
        downsampling_ratios=[2, 4],
        n_codebooks=2,
        codebook_size=16,
    ),
]

_IMAGE_TOKEN = 3


def _prompt(count: int) -> dict[str, Input]:
    """Each row starts with the tokens that stand for its image."""

    def fill(shape: Shape) -> Any:
        tokens = words(*shape).at({})
        tokens[:, :count] = _IMAGE_TOKEN
        return tokens

    pixels = Input(("batch", 3, 16, 16))
    return _TEXT | {"input_ids": Input(("batch", "length"), fill), "pixel_values": pixels}


_PAIRS = _TEXT | {"pixel_values": Input(("batch", 3, 32, 32))}
_TOWER = {"image_size": 16, "patch_size": 8}

_MULTIMODAL = [
    *_models(
        "CLIPModel SiglipModel BlipForConditionalGeneration OwlViTForObjectDetection",
        _PAIRS,
        vision_config=_PATCHES,
        text_config={"max_position_embeddings": 64},
    ),
    _model("GitForCausalLM", _PAIRS, vision_config=_PATCHES),
    _model(
        "Blip2ForConditionalGeneration",
        _prompt(4),
        vision_config=_TOWER,
        num_query_tokens=4,
        image_token_index=_IMAGE_TOKEN,
    ),
    *_models(
        "LlavaForConditionalGeneration PaliGemmaForConditionalGeneration",
        _prompt(4),
        vision_config=_TOWER,
        image_token_index=_IMAGE_TOKEN,
    ),
    _model(
        "LayoutLMv3Model",
        _PAIRS | {"bbox": Input(("batch", "length", 4), lambda s: torch.randint(99, s).sort()[0])},
        input_size=32,
        coordinate_size=6,
        shape_size=4,
    ),
    _model(
        "Qwen2VLForConditionalGeneration",
        {
            **_prompt(1),
            "pixel_values": Input(("batch", 4 * 3 * 2 * 14 * 14)),
            "image_grid_thw": Input(("batch", 3), lambda s: torch.tensor([[1, 2, 2]] * s[0])),
            "mm_token_type_ids": Input(
                ("batch", "length"), lambda s: (torch.arange(s[1]) == 0).long().repeat(s[0], 1)
            ),
        },
        vision_config={"depth": 1, "embed_dim": 32},
        text_config={"rope_scaling": {"type": "default", "mrope_section": [2, 3, 3]}},
        image_token_id=_IMAGE_TOKEN,
    ),
]

ARCHITECTURES = [
    *_ENCODERS,
    *_DECODERS,
    *_MIXTURES,
    *_STATE_SPACE,
    *_SEQUENCE_TO_SEQUENCE,
    *_VISION,
    *_AUDIO,
    *_MULTIMODAL,
]
