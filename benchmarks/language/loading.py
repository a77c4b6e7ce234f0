"""What `from_pretrained` takes, and the memory of generating, each in a new interpreter."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from benchmarks.language.models import Subject, generate, module_bytes
from benchmarks.language.text import long_text
from benchmarks.measure import Cost, measure_cost, peak_resident_bytes, reset_peak_resident_bytes

PROMPT_LENGTH, ANSWER_LENGTH = 512, 32


@dataclass(frozen=True)
class Load:
    cost: Cost  # With the compiler's process.
    generating_bytes: int  # The most that is resident, beyond what the imports take.
    needed_bytes: int  # The GGUF file or else the module, and the part of the cache that is used.


@dataclass(frozen=True)
class Loading:
    subject: Subject
    first: Load
    second: Load


def load_and_generate(subject: Subject, prompt: list[int]) -> Load:
    import tegula.transformers  # noqa: F401

    imports_bytes = reset_peak_resident_bytes()
    with measure_cost() as cost:
        loaded = subject.load()

    reset_peak_resident_bytes()
    generate(loaded, prompt, ANSWER_LENGTH)
    generating_bytes = peak_resident_bytes(os.getpid()) - imports_bytes

    weight_bytes = subject.file.stat().st_size if subject.file else module_bytes(loaded)
    cache_bytes = subject.model.cache_bytes(PROMPT_LENGTH + ANSWER_LENGTH)
    return Load(cost, generating_bytes, weight_bytes + cache_bytes)


def measure_loading(subject: Subject) -> Loading:
    """The cache of modules must not have the subject's yet.

    A forked child would not do: it is charged again for the pages of libraries that it touches.
    """
    prompt = long_text(subject.model.checkpoint)[:PROMPT_LENGTH]
    context = multiprocessing.get_context("spawn")

    def load() -> Load:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(load_and_generate, subject, prompt).result()

    return Loading(subject, first=load(), second=load())
