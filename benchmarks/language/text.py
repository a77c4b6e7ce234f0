"""Real English text that every Python installation has: its language reference."""

from pathlib import Path
from pydoc_data.topics import topics

# These are mostly prose, and each has over 900 tokens.
TOPICS = ["objects", "naming", "types", "import"]


def tokens_of(checkpoint: Path) -> list[list[int]]:
    """Those of each topic, with its lines joined into paragraphs."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    paragraphs = ([" ".join(x.split()) for x in topics[name].split("\n\n")] for name in TOPICS)
    return [tokenizer.encode("\n\n".join(each), verbose=False) for each in paragraphs]


def long_text(checkpoint: Path) -> list[int]:
    return [token for topic in tokens_of(checkpoint) for token in topic]
