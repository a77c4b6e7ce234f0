"""Tokens a second from one GGUF file, in llama.cpp and in Tegula's `generate`.

The engines take turns, and each is stopped during the others'. A figure is the median of the
turns. Tegula's time is that of a whole `generate`; llama-bench chooses no tokens.
"""

import contextlib
import signal
import statistics
import time
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection

from benchmarks.language.llama_cpp import LlamaCpp
from benchmarks.language.models import Subject, generate
from benchmarks.language.text import long_text
from benchmarks.process import Child

FLASH_ATTENTION = ["on", "off"]


@dataclass(frozen=True)
class Task:
    title: str
    token_count: int
    is_prompt: bool = False
    depth: int = 0  # The tokens that are in the cache already.

    def flags(self, rounds: int) -> list[str]:
        """llama-bench's, for a test in each round. It fills its cache just once."""
        prompt, new = (self.token_count, 0) if self.is_prompt else (0, self.token_count)
        depths = ",".join([str(self.depth)] * rounds)
        return ["-p", str(prompt), "-n", str(new), "-d", depths, "--repetitions", "1"]


TASKS = {
    "prompt": Task("Prompt of 512", 512, is_prompt=True),
    "decoding": Task("Decoding", 64),
    "deep": Task("Decoding at 2,048", 64, depth=2048),
}


@dataclass(frozen=True)
class Speed:
    subject: Subject
    task: Task
    tegula: float
    llama_cpp: float
    flash_attention: str  # The setting with which llama.cpp is faster.
    read_bytes: int  # The weights and the cache, which decoding reads for each token.

    @property
    def lead(self) -> float:
        return self.tegula / self.llama_cpp


def serve(subject: Subject, connection: Connection) -> None:
    """Answers each task with its tokens a second."""
    loaded, text = subject.load(), long_text(subject.model.checkpoint)
    connection.send(None)
    while True:
        task: Task = connection.recv()
        # This warms up. It leaves the cache with all of a context, and with none of a prompt.
        context = text[: task.depth + 1]
        generate(loaded, text[1 : task.token_count + 1] if task.is_prompt else context, 1)

        start = time.perf_counter()
        if task.is_prompt:
            generate(loaded, text[: task.token_count], 1)
        else:
            generate(loaded, context, task.token_count)
        connection.send(task.token_count / (time.perf_counter() - start))


def take_turn(tegula: Child, task: Task) -> float:
    tegula.send_signal(signal.SIGCONT)
    tegula.connection.send(task)
    tokens_a_second: float = tegula.receive()
    tegula.send_signal(signal.SIGSTOP)
    return tokens_a_second


def race(subject: Subject, task: Task, tegula: Child, llama_cpp: LlamaCpp, rounds: int) -> Speed:
    assert subject.file
    flags = [*task.flags(rounds), "--threads", str(subject.threads), "--flash-attn"]
    ours: list[float] = []
    theirs: dict[str, list[float]] = {setting: [] for setting in FLASH_ATTENTION}
    with contextlib.ExitStack() as stack:
        benches = [stack.enter_context(llama_cpp.bench(subject.file, [*flags, x])) for x in theirs]
        for _ in range(rounds):
            for setting, bench in zip(theirs, benches, strict=True):
                result = next(bench)
                theirs[setting].append(result["avg_ts"])
            ours.append(take_turn(tegula, task))

    best, setting = max((statistics.median(rates), setting) for setting, rates in theirs.items())
    cache_bytes = subject.model.cache_bytes(task.depth + task.token_count // 2)
    read_bytes = result["model_size"] + cache_bytes
    return Speed(subject, task, statistics.median(ours), best, setting, read_bytes)


def measure_speed(
    subject: Subject, tasks: list[Task], llama_cpp: LlamaCpp, rounds: int, cpus: list[int]
) -> list[Speed]:
    with Child(partial(serve, subject), cpus) as tegula:
        tegula.receive()
        return [race(subject, task, tegula, llama_cpp, rounds) for task in tasks]
