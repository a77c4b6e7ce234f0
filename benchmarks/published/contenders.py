"""Who is timed at each precision, and how the peers are held to Tegula's target."""

from dataclasses import dataclass
from importlib import import_module

from benchmarks.engines.engine import Engine
from benchmarks.measure import cpu_features

HOST, AVX2 = "host", "x86-64-v3"

# These must be in the environment before the peers are imported.
AVX2_SWITCHES = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO and PyTorch each have a copy of oneDNN.
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Listing:
    title: str
    class_name: str  # In the package `engines`.
    precisions: tuple[str, ...] = ("f32", "int8", "bf16")
    is_peer: bool = True
    can_be_held_to_avx2: bool = True


ENGINES = {
    "tegula": Listing("Tegula", "tegula.Tegula", is_peer=False),
    "tegula-quantize": Listing("Tegula, `--quantize`", "tegula.Quantizing", ("int8",), False),
    "onnxruntime": Listing(
        "ONNX Runtime", "onnx_runtime.OnnxRuntime", ("f32", "int8"), can_be_held_to_avx2=False
    ),
    "openvino": Listing("OpenVINO", "openvino.OpenVino"),
    "torch-eager": Listing("PyTorch", "pytorch.Eager"),
    "torch-compile": Listing("torch.compile", "pytorch.Compiled", ("f32", "bf16")),
}


@dataclass(frozen=True)
class Contender:
    engine: str
    precision: str
    target: str

    @property
    def name(self) -> str:
        """Of its folder and of its measurements."""
        return f"{self.engine}.{self.precision}.{self.target}"

    @property
    def listing(self) -> Listing:
        return ENGINES[self.engine]

    def make_engine(self) -> Engine:
        """Imports an engine only when it is wanted, so that the others need not be installed."""
        module, class_name = self.listing.class_name.split(".")
        engine_class = getattr(import_module(f"{__package__}.engines.{module}"), class_name)
        engine: Engine = engine_class(self)
        return engine


def has_bf16(target: str) -> bool:
    return target == HOST and bool(cpu_features() & {"avx512_bf16", "bf16"})


def list_contenders(engines: list[str], precisions: list[str], target: str) -> list[Contender]:
    contenders = [
        Contender(engine, precision, target)
        for precision in precisions
        for engine in engines
        if precision in ENGINES[engine].precisions
    ]
    # A narrow model is compared with its f32 self.
    baseline = Contender("tegula", "f32", target)
    if baseline not in contenders and not all(x.listing.is_peer for x in contenders):
        contenders.insert(0, baseline)
    return contenders
