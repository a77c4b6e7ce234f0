"""One run of the compiler: from programs and keywords to its files and its command line."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tegula import _trees
from tegula._commands import run_compiler
from tegula._errors import Error, InputError, ResourceError
from tegula._module import ModuleFile, as_paths
from tegula._program import Argument, Program, selects
from tegula._weights import safetensors_pieces

# Flags that would leave no module, or that the package uses itself.
_RESERVED = {"o", "output", "compile_to", "compile_from", "metadata", "help"}


@dataclass(frozen=True)
class Job:
    # A program named None keeps its functions' own names.
    programs: Mapping[str | None, Program]
    # The keywords of `tegula.compile` that are flags of the compiler.
    options: Mapping[str, Any]
    # What the module carries if no program has an interface.
    description: bytes = b""

    def interfaces(self) -> dict[str, _trees.Interface]:
        return {
            name or "main": program.interface
            for name, program in self.programs.items()
            if program.interface
        }

    def files(self) -> Iterator[tuple[str, Iterable[bytes | memoryview]]]:
        """The name and the content of each file that the compiler is to be given."""
        weights: dict[str, Any] = {}
        for number, program in enumerate(self.programs.values()):
            weights |= program.weights
            if not isinstance(model := program.model, Path):
                yield f"model{number}", [model.encode() if isinstance(model, str) else model]
        if weights:
            yield "weights", safetensors_pieces(weights)
        if interfaces := self.interfaces():
            yield "metadata", [_trees.encode(interfaces)]
        elif self.description:
            yield "metadata", [self.description]

    def tokens(self, folder: Path) -> list[str]:
        """The command line, for the files in `folder`."""
        tokens = [
            token for name, value in self.options.items() for token in self._flags(name, value)
        ]
        if any(program.weights for program in self.programs.values()):
            if self.options.get("external_parameters"):
                raise InputError(
                    "external_parameters: this model holds its weights itself; only those that it "
                    "takes as arguments can stay in files"
                )
            tokens.append(f"--parameters={folder / 'weights'}")
        if self.interfaces() or self.description:
            tokens.append(f"--metadata={folder / 'metadata'}")

        tokens.append("--")
        for number, (name, program) in enumerate(self.programs.items()):
            model = program.model
            path = model.absolute() if isinstance(model, Path) else folder / f"model{number}"
            function = name or ("main" if program.interface else None)
            tokens.append(f"{function}={path}" if function else str(path))
        return tokens

    def run(self, folder: Path) -> Path:
        """Compiles in `folder`, and gives the module's path there."""
        tokens = [f"--output={folder / 'module'}", *self.tokens(folder)]
        try:
            for name, pieces in self.files():
                with (folder / name).open("wb") as file:
                    file.writelines(pieces)
        except OSError as error:
            raise ResourceError(f"cannot write in {folder}: {error.strerror}") from None

        try:
            run_compiler(tokens)
        except Error as error:  # The folder will be gone by the time that this is read.
            raise type(error)(str(error).replace(f"{folder}{os.sep}model", "model ")) from None
        return folder / "module"

    def open(
        self,
        path: Path,
        *,
        checksum: bool,
        is_mapped: bool,
        device: str | None,
        communicator: Any = None,
    ) -> ModuleFile:
        is_external = self.options.get("external_parameters")
        parameters = as_paths(self.options["parameters"]) if is_external else []
        functions: dict[str, Any] = {}
        for program in self.programs.values():
            functions |= program.host_functions
        return ModuleFile(
            path,
            parameters,
            checksum=checksum,
            is_mapped=is_mapped,
            interfaces=self.interfaces(),
            device=device,
            host_functions=functions,
            communicator=communicator,
            is_cached=True,
        )

    def _flags(self, name: str, value: Any) -> list[str]:
        if name in _RESERVED:
            raise InputError(f"{name} is an option of the command line only")
        flag = "--" + name.replace("_", "-")
        if value is None or isinstance(value, bool):
            return [flag] if value else []

        if name in ("input_shape", "max_input_shape"):
            return [
                f"{flag}={array}={'x'.join('?' if size is None else str(size) for size in sizes)}"
                for argument, sizes in value.items()
                for array in self._arrays(name, argument)
            ]
        values = value if isinstance(value, list | tuple) else [value]
        if name == "donate":
            values = [array for argument in values for array in self._arrays(name, argument)]
        return [f"{flag}={each}" for each in values]

    def _arrays(self, option: str, argument: Argument) -> Sequence[str]:
        """What the compiler calls the arrays of a Python argument."""
        names: list[str] = []
        for program in self.programs.values():
            if not program.interface:
                names.append(str(argument))
                continue
            for index, parameter in enumerate(program.interface.parameters):
                position = index if parameter.is_positional else None
                names += [
                    leaf.name or str(leaf.index)
                    for leaf in _trees.arrays_in(parameter.tree)
                    if leaf.index is not None
                    and (argument == parameter.name or selects(argument, position, leaf.name))
                ]
        if not names:
            raise InputError(f"{option}: no function has an argument {argument!r}")
        return list(dict.fromkeys(names))
