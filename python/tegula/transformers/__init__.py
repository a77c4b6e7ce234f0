"""Language models of transformers, compiled: from a checkpoint or a GGUF file to `generate`.

    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-360M-Instruct")
    model.generate(**tokenizer("Once", return_tensors="pt"), max_new_tokens=32)

No architecture is written here. Loading:

_auto          finds the files, and the module in the cache or else from the compiler
_compiling     runs a compile in a process of its own, and shows its steps
_shared_files  what several processes would write at once
_checkpoint    the files' tensors by the model's names; `_gguf` for a `_gguf_file`
_description   what a module says of itself: its config, and how its cache may be written

Compiling, in `export/`, and running:

_model         the object that transformers' `generate` drives; `_seq2seq` adds an encoder
_decoding      the loop for greedy search and sampling
_history       the tokens that a cache has seen, its arrays, and the calls that fill them
_processes     keeps the processes of a split model in step
_releases      where the `generate` of transformers 5 differs from that of 4
"""

from tegula.transformers._auto import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
)

__all__ = ["AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModelForSpeechSeq2Seq"]
