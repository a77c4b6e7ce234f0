"""Chats with a language model: `python -m tegula.chat NAME_OR_FOLDER_OR_GGUF [--quantize int4]`.

Each line of standard input is a turn. Answers go to standard output, and all else to standard
error. Ctrl-C stops an answer, and Ctrl-D ends the chat. A model that has no chat template continues
each line. Under `mpiexec`, `--tp-plan auto` splits the model among the processes.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tegula._errors import Error, InputError, ResourceError

_EXIT_CODES = {InputError: 2, ResourceError: 3}
_INTERNAL_ERROR, _INTERRUPTED = 4, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m tegula.chat", description=__doc__.partition("\n\n")[2]
    )
    add = parser.add_argument
    add("model", help="a model of the hub, a folder or a GGUF file")
    add("--gguf-file", metavar="FILE", help="a GGUF file of that model or folder")
    add("--tokenizer", metavar="NAME", help="take the tokenizer and the template from there")
    add("--quantize", choices=["int8", "int4"])
    add("--cache-dtype", choices=["float32", "float16", "int8"])
    add("--max-length", type=int, metavar="N", help="the most tokens of a conversation")
    add("--device", help="cpu, cuda or vulkan, and perhaps :INDEX")
    add("--threads", type=int, metavar="N")
    add("--tp-plan", choices=["auto"], help="split the model among the processes of mpiexec")
    add("--max-new-tokens", type=int, default=512, metavar="N", help="of an answer (512)")
    add("--temperature", type=float, metavar="T", help="0 is greedy; by default, the model's own")
    add("--seed", type=int, metavar="N", help="for sampling")
    add("--system", metavar="TEXT", help="the system prompt")
    add(
        "--prompt",
        action="append",
        default=[],
        metavar="TEXT",
        help="a turn to begin with; more are then read only from a terminal",
    )
    add("--save", metavar="FOLDER", help="write the compiled model and its tokenizer there")
    return parser


def _load_tokenizer(options: argparse.Namespace, model: Any) -> Any:
    """A saved model may have none beside it, but it knows what it was compiled from."""
    import transformers

    source, keywords = options.tokenizer or options.model, {}
    if not options.tokenizer:
        path = Path(source)
        if path.is_file():
            source, keywords = path.parent, {"gguf_file": path.name, "legacy": False}
        elif options.gguf_file:
            keywords = {"gguf_file": options.gguf_file, "legacy": False}
        elif path.is_dir() and not any(path.glob("tokenizer*")):
            source = model.config.name_or_path or source
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **keywords)
    except Exception as error:  # Each kind of tokenizer fails in its own way.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{source}: cannot load a tokenizer ({reason}); try --tokenizer") from None

    tokenizer.clean_up_tokenization_spaces = False  # It would change answers, and so the prefix.
    if "gguf_file" in keywords:  # transformers gives a Llama its first token as its last too.
        for name in ("bos_token", "eos_token"):
            if (number := getattr(model.config, f"{name}_id")) is not None:
                setattr(tokenizer, name, tokenizer.convert_ids_to_tokens(number))
    return tokenizer


class _Chat:
    def __init__(self, model: Any, tokenizer: Any, options: argparse.Namespace) -> None:
        self._model, self._tokenizer, self._options = model, tokenizer, options
        self._opening = [{"role": "system", "content": options.system}] if options.system else []
        self._turns: list[dict[str, str]] = []

    def _prompt(self, text: str) -> list[int]:
        """Forgets the oldest turns while there is too little room for an answer."""
        if not self._tokenizer.chat_template:
            return list(self._tokenizer(text)["input_ids"])

        most = self._model.max_length
        while True:
            messages = [*self._opening, *self._turns, {"role": "user", "content": text}]
            encoded = self._tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True
            )
            room = most - len(encoded["input_ids"])
            if room >= min(self._options.max_new_tokens, most // 4) or not self._turns:
                return list(encoded["input_ids"])
            del self._turns[:2]

    def _sampling(self) -> dict[str, Any]:
        ends = self._model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id]
        keywords: dict[str, Any] = {}
        if ends := [end for end in ends if end is not None]:
            keywords = {"eos_token_id": ends, "pad_token_id": ends[0]}
        if (temperature := self._options.temperature) is not None:
            keywords["do_sample"] = temperature > 0
            keywords["temperature"] = temperature or None
        return keywords

    def answer(self, text: str) -> None:
        import torch
        import transformers

        tokens: list[int] = []
        times: list[float] = []

        class Printer(transformers.TextStreamer):
            def put(self, value: Any) -> None:
                if not self.next_tokens_are_prompt:
                    tokens.extend(value.tolist())
                    times.append(time.perf_counter())
                super().put(value)

        printer = Printer(self._tokenizer, skip_prompt=True, skip_special_tokens=True)
        prompt = torch.tensor([self._prompt(text)])
        room = max(self._model.max_length - prompt.shape[1], 1)
        start = time.perf_counter()
        try:
            self._model.generate(
                input_ids=prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=min(self._options.max_new_tokens, room),
                streamer=printer,
                **self._sampling(),
            )
        except KeyboardInterrupt:
            printer.end()

        reply = self._tokenizer.decode(tokens, skip_special_tokens=True)
        self._turns += [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
        if len(times) > 1 and self._model.module.rank == 0:
            rate = (len(times) - 1) / (times[-1] - times[0])
            first = f"first token after {times[0] - start:.2f} s"
            print(f"[{first}, then {rate:.0f} tokens a second]", file=sys.stderr)


def _lines(prompts: Sequence[str]) -> Iterator[str]:
    for prompt in prompts:
        print(f"> {prompt}", file=sys.stderr)
        yield prompt
    if sys.stdin.isatty():
        print("Ctrl-D ends the chat.\n> ", end="", file=sys.stderr, flush=True)
        for line in sys.stdin:
            yield line
            print("> ", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)
    elif not prompts:
        yield from sys.stdin


def _turns(model: Any, prompts: Sequence[str]) -> Iterator[str]:
    """A launcher gives standard input only to the first process."""
    lines = _lines(prompts) if model.module.rank == 0 else iter(())
    while (line := model.processes.first_text(next(lines, None))) is not None:
        if line.strip():
            yield line.strip()


def _run(options: argparse.Namespace) -> None:
    try:
        import torch

        from tegula.transformers import AutoModelForCausalLM
        from tegula.transformers._shared_files import in_turn
    except ModuleNotFoundError as error:
        raise ResourceError(f"{error}; install tegula[transformers]") from None

    names = "gguf_file", "quantize", "max_length", "threads", "cache_dtype", "device", "tp_plan"
    model = AutoModelForCausalLM.from_pretrained(
        options.model, **{name: getattr(options, name) for name in names}
    )
    tokenizer = _load_tokenizer(options, model)
    if options.save:
        model.save_pretrained(options.save)
        with in_turn(Path(options.save)):
            tokenizer.save_pretrained(options.save)
    if options.seed is not None:
        torch.manual_seed(options.seed)

    chat = _Chat(model, tokenizer, options)
    for line in _turns(model, options.prompt):
        try:
            chat.answer(line)
        except InputError as error:
            if not sys.stdin.isatty():
                raise
            print(f"tegula: error: {error}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.max_new_tokens < 1:
        parser.error("--max-new-tokens must be at least 1")
    if options.temperature is not None and not options.temperature >= 0:
        parser.error("--temperature must be at least 0")

    try:
        _run(options)
    except Error as error:
        print(f"tegula: error: {error}", file=sys.stderr)
        return _EXIT_CODES.get(type(error), _INTERNAL_ERROR)
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
