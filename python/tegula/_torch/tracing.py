"""Runs `torch.export` on a module, behind a wrapper that takes and returns only tensors."""

import contextlib
import logging
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode, disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tegula._errors import Error
from tegula._torch import attributes, decompositions, derived, subclasses, trees
from tegula._torch.calls import Call
from tegula._torch.failures import Explainer
from tegula._torch.failures import UntraceableError as UntraceableError
from tegula._torch.fidelity import as_eager, kept_whole
from tegula._torch.graph import has_rules
from tegula._torch.plain_numbers import as_plain_numbers
from tegula._torch.processes import dtensors, groups, in_place
from tegula._torch.quantized.tensors import QuantizedAsCodes
from tegula._torch.questions import Name, Questions, Sizes
from tegula._torch.recurrent_layers import KeepRecurrentLayers
from tegula._torch.rehearsal import Recording, excuse_idle_questions
from tegula._torch.slices import exact_slices
from tegula._torch.subclasses import Wrapper
from tegula._trees import Constant, Tree

# The wrapper's name for the module, which so starts the path of each weight and submodule.
ROOT = "model"

aten = torch.ops.aten

Forward = Callable[[torch.nn.Module, Sequence[torch.Tensor]], tuple[Any, ...]]


class _FinishedError(Error):
    """Ends a trace whose program is not wanted."""


class _Flattened(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, run: Forward) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self.run = run

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        return self.run(getattr(self, ROOT), tensors)


@contextlib.contextmanager
def tracing(explainer: Explainer | None = None) -> Iterator[None]:
    """Inference, without the fused transformer ops that only eager PyTorch has."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    # The size of a pool's result is a floor division, spelled with a branch on the remainder that
    # would tie the program to the example's remainder.
    plain_division = mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True)
    # At a branch on values, PyTorch prints all that it has traced.
    unprinted = mock.patch("torch.export._trace.print", lambda *_, **__: None, create=True)
    try:
        with torch.inference_mode(False), torch.no_grad(), plain_division, unprinted, as_eager():
            yield
    except Error:
        raise
    except Exception as error:
        raise (explainer or Explainer()).explained(error) from None
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For a try that may well fail, at which PyTorch would log errors."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(level)


def with_rules_only(program: Any) -> Any:
    """An ExportedProgram with no mutation, and each op that has no rule decomposed if it can be."""
    # Only that tracing leads an `as_strided` of a view to the tensor that is viewed.
    reads_memory = program.graph.find_nodes(op="call_function", target=aten.as_strided.default)
    # It also shows what an op does with a weight that wraps other tensors.
    has_wrappers = any(map(subclasses.is_wrapper, program.state_dict.values()))
    is_ready = has_rules(program.graph_module) and not reads_memory and not has_wrappers
    return program if is_ready else retraced(program)


def without_guards(program: Any) -> Any:
    """A context to make its module in. We check them, and PyTorch 2.9 cannot for `*args`."""
    return mock.patch.object(program, "_guards_code", [], create=True)


def _for_dtensors(has_any: bool) -> Any:
    if not has_any:
        return contextlib.nullcontext()
    return dtensors.traceable(decompositions.composites_with_rules())


def retraced(program: Any) -> Any:
    # To ask whether a result is all of what it is a view of would tie it to the example's answer.
    analysis = "torch._functorch._aot_autograd.collect_metadata_analysis"
    unasked = mock.patch(f"{analysis}.has_same_metadata", lambda *_: False, create=True)
    for_dtensors = _for_dtensors(any(map(dtensors.is_dtensor, program.state_dict.values())))
    functional = in_place.replayed_as_functional()
    with quietly(), tracing(), without_guards(program), unasked, functional, for_dtensors:
        return program.run_decompositions(decompositions.for_export())


def _without_stacks_for_sizes() -> Any:
    """Most nodes that are traced work out strides. Their stack traces take a third of the time."""
    if (compute := getattr(ProxyTorchDispatchMode, "_compute_proxy", None)) is None:
        return contextlib.nullcontext()

    def quickly(mode: Any, *args: Any, **kwargs: Any) -> Any:
        had_stacks, mode.tracer.stack_trace = getattr(mode.tracer, "stack_trace", False), False
        try:
            return compute(mode, *args, **kwargs)
        finally:
            mode.tracer.stack_trace = had_stacks

    return mock.patch.object(ProxyTorchDispatchMode, "_compute_proxy", quickly)


def _export(
    module: torch.nn.Module, tensors: tuple[torch.Tensor, ...], dynamic: Any, has_dtensors: bool
) -> Any:
    if torch.__version__ >= (2, 9) and not has_dtensors:
        return torch.export.export(module, tensors, dynamic_shapes=dynamic, strict=False)

    # The public function of 2.8 cannot trace `vmap`, with which transformers makes its masks, and
    # later ones cannot trace the making of a DTensor. This one traces below both, and so also below
    # the composite ops, unless it is told to keep them.
    from torch.export import _trace

    composites = decompositions.composites_with_rules()
    with _for_dtensors(has_dtensors), kept_whole(composites), _without_stacks_for_sizes():
        return _trace._export(module, tensors, dynamic_shapes=dynamic, strict=False)


@dataclass(frozen=True)
class Request:
    """What to trace for."""

    sizes: Sizes  # Of the stand-ins for the arguments.
    fixed: Collection[Name] = ()  # The names that are static in this trace.
    must_stay_dynamic: bool = False  # Whether it is an error if PyTorch fixes another.


class _Run:
    """One run of the model while it is traced. It leaves the model's attributes as they were."""

    def __init__(self, module: torch.nn.Module, call: Call, tensors: Sequence[Any]) -> None:
        self.result: Tree = Constant(None)
        self.has_set_attributes = False
        self._module, self._call, self._tensors = module, call, tensors
        self._snapshot = attributes.Snapshot(module)
        # Dynamo would reuse an earlier trace of a `torch.cond`, and so ask none of its questions,
        # but for a mode of a class that it has not met.
        mode = type("Recording", (Recording,), {})
        self.recording: Recording = mode([*tensors, *module.parameters(), *module.buffers()])

    def perform(self) -> list[Any]:
        try:
            with as_plain_numbers(), self.recording:
                result, arrays = self._call.run(self._module, self._tensors)
            self.recording.step((arrays, trees.skeleton(result), trees.leaves_of(result)))
            self.result, self.has_set_attributes = result, bool(self._snapshot.changes())
            return arrays
        finally:
            self._snapshot.restore()

    def is_repeated(self) -> bool:
        """Neither the calls of submodules nor anything else of the repeat is traced."""
        plain_calls = mock.patch.object(
            torch.nn.Module, "__call__", torch.nn.Module._wrapped_call_impl
        )
        with plain_calls, disable_proxy_modes_tracing():
            return self.recording.is_repeated_by(self.perform)


class Tracer:
    def __init__(
        self, module: torch.nn.Module, call: Call, wrappers: Sequence[Wrapper] = ()
    ) -> None:
        """`wrappers` are the weights that `subclasses.unwrapped` has taken out of the module."""
        self.module, self.call, self._wrappers = module, call, wrappers
        self.keeps_layouts = False  # Whether the stand-ins have the example's strides.
        self.has_read_strides = False  # Whether the model has.
        self._is_free_of_memory = False
        self._aliases = attributes.BufferAliases(module)
        are_given = bool(wrappers) or any(each.passage for each in call.arguments)
        self._has_dtensors = dtensors.are_possible() and (are_given or bool(groups.all_meshes()))

    def trace(self, request: Request, questions: Questions) -> tuple[Any, Tree]:
        """An ExportedProgram of the call's arrays, in order, and the structure of its result."""
        runs: list[_Run] = []

        def run(module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
            # PyTorch may run the model more than once, and it asks the same each time.
            asked = dict(questions.asked)
            runs.append(current := _Run(module, self.call, tensors))
            arrays = current.perform()
            if current is runs[0]:
                with ShapeEnv().suppress_guards(), quietly():
                    excuse_idle_questions(questions, current.is_repeated)
            else:
                questions.asked = asked
            return tuple(arrays)

        with exact_slices(), questions.listening():
            program = with_rules_only(self._export(run, request, questions))
            if runs[0].has_set_attributes and not self._is_free_of_memory:
                self._require_no_memory(request)
        self.has_read_strides |= bool(runs[0].recording.called & {"stride", "storage_offset"})
        return program, runs[0].result

    def _require_no_memory(self, request: Request) -> None:
        def run(module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
            snapshot = attributes.Snapshot(module)
            try:
                attributes.require_no_memory(module, self.call, tensors)
            finally:
                snapshot.restore()
            raise _FinishedError

        with contextlib.suppress(_FinishedError):
            self._export(run, request, Questions())
        self._is_free_of_memory = True

    def _export(self, run: Forward, request: Request, questions: Questions) -> Any:
        def constrained(module: torch.nn.Module, tensors: Sequence[Any]) -> tuple[Any, ...]:
            self._constrain(tensors, questions)
            # With a size of 1, `torch.cond` fails on the strides of sizes that it has made dynamic.
            options = {"assume_static_by_default": True} if request.fixed else {}
            with (
                dtensors.refusing_lost_writes(),
                in_place.as_functional(),
                subclasses.rebuilt(self._wrappers),
                self._aliases.redirected(),
                derived.substituting(),
                KeepRecurrentLayers(),
                QuantizedAsCodes() as quantized,
                torch._dynamo.config.patch(options),
            ):
                results = run(module, tensors)
            quantized.require_none(results)
            return results

        arguments, hints = self.call.arguments, torch.export.Dim
        hint = hints.DYNAMIC if request.must_stay_dynamic else hints.AUTO
        dynamic = tuple(
            {axis: hint for axis, name in argument.names.items() if name not in request.fixed}
            for argument in arguments
        )
        names = [(argument.name, argument.names) for argument in arguments]
        explainer = Explainer(self.module, names, questions.names, gives_remedies=True)
        with tracing(explainer), explainer.watching_sizes():
            tensors = (
                x.stand_in(request.sizes, keeps_layout=self.keeps_layouts) for x in arguments
            )
            wrapper = _Flattened(self.module, constrained)
            shapes = (dynamic,) if any(dynamic) else None
            return _export(wrapper, tuple(tensors), shapes, self._has_dtensors)

    def _constrain(self, tensors: Sequence[torch.Tensor], questions: Questions) -> None:
        sizes: dict[Name, Any] = {}
        for argument, tensor in zip(self.call.arguments, tensors, strict=True):
            for axis, name in argument.names.items():
                size = tensor.shape[axis]
                questions.name(size, name)
                torch._check(size == sizes.setdefault(name, size))
                if (largest := argument.dimensions[axis].largest) is not None:
                    torch._check(size <= largest)
