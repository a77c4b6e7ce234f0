"""Which models are timed. To add one, list it here and build it in networks.py."""

from dataclasses import dataclass

PRECISIONS = ["f32", "int8", "bf16"]


@dataclass(frozen=True)
class Model:
    shape: str  # Of the input, for the tables.
    is_convolutional: bool = False  # Then int8 is static and not dynamic.
    is_narrowed: bool = False  # Whether it is timed in int8 and bf16 too.
    # What ONNX Runtime's transformer optimizer is told: the kind, the heads and the width.
    transformer: tuple[str, int, int] | None = None

    @property
    def precisions(self) -> list[str]:
        return PRECISIONS if self.is_narrowed else ["f32"]


MODELS = {
    "minilm-l6": Model("16x128", is_narrowed=True, transformer=("bert", 12, 384)),
    "bert-base": Model("1x128", is_narrowed=True, transformer=("bert", 12, 768)),
    "distilbert": Model("4x128", is_narrowed=True, transformer=("bert", 12, 768)),
    "distilgpt2": Model("1x128", is_narrowed=True, transformer=("gpt2", 12, 768)),
    "dinov2-small": Model("1x224x224", is_narrowed=True, transformer=("vit", 6, 384)),
    "whisper-tiny": Model("30 s, encoder", is_narrowed=True, transformer=("bart", 6, 384)),
    "wav2vec2-base": Model("3 s", transformer=("bert", 12, 768)),
    "swin-t": Model("1x224x224", transformer=("swin", 0, 0)),
    "resnet-18": Model("8x224x224", is_convolutional=True, is_narrowed=True),
    "resnet-50": Model("1x224x224", is_convolutional=True, is_narrowed=True),
    "mobilenet-v2": Model("1x224x224", is_convolutional=True, is_narrowed=True),
    "efficientnet-b0": Model("1x224x224", is_convolutional=True, is_narrowed=True),
    "convnext-t": Model("1x224x224", is_convolutional=True, transformer=("vit", 0, 0)),
    "diffusion-unet": Model("1x32x32", is_convolutional=True),
}
