"""The models to time, in plain JAX. To add one, list a function that returns a Workload.

Users spell the same layer in many ways, and a compiler must be fast on all of them. So the models
differ on purpose in how they write attention, and in the layouts of their images and weights.
"""

from collections.abc import Callable

from benchmarks.models import (
    bert,
    gpt2,
    llama,
    lstm,
    mlp,
    mobilenet,
    resnet,
    t5,
    unet,
    vit,
    whisper,
)
from benchmarks.models.workload import Workload

# Every engine runs these. Each needs a twin in benchmarks/twins.
SUITE: dict[str, Callable[[], Workload]] = {
    "gpt2-prefill": gpt2.prefill,
    "gpt2-decode": gpt2.decode,
    "bert-base": bert.base,
    "bert-large": bert.large,
    "resnet-50": resnet.resnet50,
    "t5-small": t5.small,
    "vit-base": vit.base,
    "mobilenet-v2": mobilenet.v2,
    "llama-135m": llama.prefill,
    "whisper-tiny": whisper.tiny_encoder,
    "lstm": lstm.scan,
    "unet": unet.small,
    "mlp-train": mlp.training_step,
    "mlp-tiny": mlp.tiny,
}

# Only Tegula runs these, each in the same rounds as the model of the suite that it varies.
VARIATIONS: dict[str, dict[str, Callable[[], Workload]]] = {
    "gpt2-prefill": {"gpt2-prefill-dynamic": gpt2.dynamic_prefill},
    "gpt2-decode": {"gpt2-decode-int8": gpt2.int8_decode, "gpt2-decode-int4": gpt2.int4_decode},
}

MODELS = SUITE | {name: load for group in VARIATIONS.values() for name, load in group.items()}

CONVOLUTIONAL = {"resnet-50", "mobilenet-v2", "unet"}
# The rest wait for memory, for the step before, or for the call itself.
COMPUTE_BOUND = SUITE.keys() - {"gpt2-decode", "lstm", "mlp-train", "mlp-tiny"}
