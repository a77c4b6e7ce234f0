"""`from_pretrained`: a saved module, one from the cache, or one that is compiled now."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
import transformers

from tegula import _cache
from tegula._errors import InputError
from tegula._module import Module, ModuleFile, Placement, StrPath
from tegula.transformers._checkpoint import Checkpoint, Finder, Pretrained, finder
from tegula.transformers._compiling import run_apart
from tegula.transformers._description import Description
from tegula.transformers._gguf import Gguf
from tegula.transformers._model import MODULE_NAME, CausalModel
from tegula.transformers._processes import split_options
from tegula.transformers._seq2seq import seq2seq_bases
from tegula.transformers._shared_files import in_turn, saved_parameters, use_safetensors

_HUB_OPTIONS = "cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token"
_CACHE_TYPES = "float32", "float16", "int8"
# For each kind of GPU, the target that all of them run.
_TARGETS = {"cuda": "cuda:sm_80", "vulkan": "vulkan"}
# Keywords of `tegula.compile` that name a model's arguments, which are not the caller's here.
_NOT_OPTIONS = {"kwargs", "dynamic", "donate", "parameters", "external_parameters", "input_shape"}


class _AutoModel:
    _has_encoder: ClassVar[bool]

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: StrPath,
        gguf_file: StrPath | None = None,
        quantize: str | None = None,
        max_length: int | None = None,
        threads: int | None = None,
        *,
        cache_dtype: str | None = None,
        chunk_length: int | None = None,
        cpus: Sequence[int] = (),
        device: str | None = None,
        seed: int | None = None,
        tp_plan: str | Mapping[str, str] | None = None,
        tp_size: int | None = None,
        distributed_config: Any = None,
        communicator: Any = None,
        **options: Any,
    ) -> CausalModel:
        """Compiles a model of the hub, a folder or a GGUF file, unless that has been done before.

        `max_length` bounds prompt plus answer. It is 4,096 by default, and at most the number of
        positions that a model with a table of them has. `cache_dtype` is "float32", "float16" or
        "int8", and by default "float16" only if the weights are quantized. `chunk_length` is the
        most tokens that are read at once. A `device` such as "cuda" or "vulkan:1" implies its
        `target`. Other keywords are those with which transformers finds files, such as `revision`,
        or those of `tegula.compile`.

        `tp_plan="auto"`, or a dict of layers and their styles, splits the model among the processes
        that `mpiexec` has started, or those of an mpi4py `communicator`. With `tp_size`, one alone
        can compile and save it for so many. A `distributed_config` may give those two instead.
        """
        placement = Placement(threads, cpus, device, seed)
        hub_options = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
        options |= {"quantize": quantize, "max_length": max_length}
        options = _checked(options | {"cache_dtype": cache_dtype, "chunk_length": chunk_length})
        options |= split_options(tp_plan, tp_size, distributed_config, communicator)
        implied = _options_for(device)
        find = finder(name_or_folder, hub_options)

        # A module is machine code, so it is never taken from the hub.
        saved = find(MODULE_NAME) if gguf_file is None and os.path.isdir(name_or_folder) else None
        open_file = functools.partial(ModuleFile, is_mapped=False, device=device)
        if saved:
            parameters = saved_parameters(saved)
            file = open_file(saved, parameters, checksum=True, communicator=communicator)
        else:
            trusts_code = options.get("trust_remote_code", False)
            checkpoint = _checkpoint_of(name_or_folder, gguf_file, find, trusts_code)
            options = dict(sorted((implied | options).items()))
            parameters = _external_files(checkpoint) if "tp_plan" in options else []
            opener = functools.partial(open_file, parameters=parameters)
            file = _compiled(checkpoint, cls.__name__, options, opener, gguf_file or name_or_folder)
            # Only now: with it, one that finds no entry would wait for all to hear of that.
            file.join(communicator)

        description = Description.decode(file.metadata, saved)
        if saved:
            _require_as_saved(saved, description, options)
        model = cls._model_of(Module(file, placement), description, saved)
        model._parameter_files = parameters
        if saved and find("generation_config.json"):
            model.generation_config = transformers.GenerationConfig.from_pretrained(saved.parent)
        return model

    @classmethod
    def _model_of(cls, module: Module, description: Description, source: object) -> CausalModel:
        if description.auto_class != cls.__name__:
            raise InputError(f"{source}: load it with {description.auto_class}")
        fields = dict(description.config)
        if fields["model_type"] in transformers.CONFIG_MAPPING:
            config = transformers.CONFIG_MAPPING[fields["model_type"]].from_dict(fields)
        else:
            config = transformers.PretrainedConfig.from_dict(fields)

        # transformers' pipelines know a model by the name of its class.
        bases = seq2seq_bases(description.architecture) if cls._has_encoder else (CausalModel,)
        named: type[CausalModel] = type(description.architecture, bases, {})
        return named(module, description, config)


class AutoModelForCausalLM(_AutoModel):
    """Models that continue a text, such as Llama."""

    _has_encoder = False


class AutoModelForSeq2SeqLM(_AutoModel):
    """Models that encode one text and write another, such as T5."""

    _has_encoder = True


class AutoModelForSpeechSeq2Seq(_AutoModel):
    """Models that encode a sound and write a text, such as Whisper."""

    _has_encoder = True


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in sorted(options.items()) if value is not None}
    for name in ("dtype", "torch_dtype"):
        if given.pop(name, "auto") not in ("auto", "float32", torch.float32):
            raise InputError(f"{name}: arithmetic is f32; see quantize, allow_bf16 and cache_dtype")
    for name, least in (("max_length", 2), ("chunk_length", 1)):
        if name in given and (type(given[name]) is not int or given[name] < least):
            raise InputError(
                f"{name}: expected a whole number from {least} on, got {given[name]!r}"
            )
    for name, choices in (("cache_dtype", _CACHE_TYPES), ("quantize", ("int8", "int4"))):
        if name in given and given[name] not in choices:
            raise InputError(f"{name}: expected one of {', '.join(choices)}, got {given[name]!r}")
    if refused := sorted(_NOT_OPTIONS & given.keys()):
        raise InputError(f"{refused[0]} is not an option of from_pretrained")
    return given


def _options_for(device: str | None) -> dict[str, Any]:
    """A wrong name is refused here, and not only after the compile."""
    if device is None:
        return {}
    if not isinstance(device, str) or not re.fullmatch(r"(cpu|cuda|vulkan)(:[0-9]+)?", device):
        raise InputError(
            f"device: expected cpu, cuda or vulkan, and perhaps :INDEX, got {device!r}"
        )
    target = _TARGETS.get(device.partition(":")[0])
    return {"target": target} if target else {}


def _require_as_saved(path: Path, description: Description, options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        compiled = description.options.get(name)
        is_met = value == compiled or str(value) == compiled or not (value or compiled)
        if name == "max_length":
            is_met = value in (compiled, description.max_length)
        if not is_met and name != "trust_remote_code":
            raise InputError(
                f"{path} was compiled with {name}={compiled!r}; for {value!r}, load the checkpoint"
            )


def _checkpoint_of(
    source: StrPath, gguf_file: StrPath | None, find: Finder, trusts_code: bool
) -> Checkpoint:
    if gguf_file is not None:
        path = Path(gguf_file) if os.path.isabs(gguf_file) else find(os.fspath(gguf_file))
        if not (path := path or Path(gguf_file)).is_file():
            raise InputError(f"{source}: there is no GGUF file {gguf_file}")
        return Gguf(path)
    if os.path.isfile(source):
        return Gguf(Path(source))
    is_path = os.path.isabs(source) or os.fspath(source).startswith(".")
    if (is_path or Path(source).suffix == ".gguf") and not os.path.exists(source):
        raise InputError(f"{source}: no such file or folder")
    if (config := find("config.json")) is None:
        raise InputError(f"{source}: found no config.json of such a folder or model of the hub")
    return Pretrained(source, find, config, trusts_code)


def _identity(path: Path) -> tuple[Any, ...]:
    """It changes with the content, which would take seconds to hash."""
    status = path.stat()
    return path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _key_of(checkpoint: Checkpoint, auto_class: str, options: Mapping[str, Any]) -> str:
    ours = Path(__file__).resolve().parent
    code = sorted([*ours.rglob("*.py"), *ours.with_name("_torch").rglob("*.py")])
    tuning = [path for path in [Path(options.get("tuning", ""))] if path.is_file()]
    files = [_identity(path) for path in (*checkpoint.files, *code, *tuning)]
    versions = torch.__version__, transformers.__version__
    return _cache.start_key((auto_class, options, versions, files)).hexdigest()


def _external_files(checkpoint: Checkpoint) -> list[Path]:
    """Those that each process of a split model reads its shards from."""
    _make_cache_folder()
    if isinstance(checkpoint, Pretrained) and not checkpoint.parameter_files:
        use_safetensors(checkpoint, list(map(_identity, checkpoint.files)))
    return [path.absolute() for path in checkpoint.parameter_files]


def _make_cache_folder() -> None:
    with contextlib.suppress(OSError):  # The cache warns of that.
        _cache.cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)


def _compiled(
    checkpoint: Checkpoint,
    auto_class: str,
    options: Mapping[str, Any],
    open_file: Callable[..., ModuleFile],
    title: StrPath,
) -> ModuleFile:
    def work(folder: Path, announce: Callable[[str], None]) -> None:
        from tegula.transformers.export import export

        job = export(checkpoint, auto_class, options, announce)
        announce("packing weights and generating code")
        job.run(folder).rename(folder / MODULE_NAME)

    def compile_in(folder: Path) -> Path:
        run_apart(f"Compiling {Path(title).name}", functools.partial(work, folder))
        return folder / MODULE_NAME

    def open_module(path: Path, checksum: bool) -> ModuleFile:
        return open_file(path, checksum=checksum, is_cached=True)

    # The processes meet only when the module is loaded, so they can open it in turn.
    key = _key_of(checkpoint, auto_class, options)
    with in_turn(_cache.cache_folder(), key) if "tp_plan" in options else contextlib.nullcontext():
        return _cache.cached(key, compile_in, open_module)
