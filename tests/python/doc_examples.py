"""Runs the examples of a page of the manual, in order, in the current folder.

| Block   | What happens                                                          |
| python  | It runs, with the variables of the blocks before it.                  |
| sh      | It runs, and every command must succeed.                              |
| console | The lines after `$ ` run, and must print the others.                  |
| c       | It is added to example.c, which must compile.                         |
| text    | Nothing. It is a sample of output.                                    |

A block after a comment that starts "Not run" is left out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import ROOT, TEGULA

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^(<!-- Not run[^\n]*\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def shell(script):
    ended = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        env=os.environ
        | {"PATH": f"{TEGULA.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert ended.returncode == 0, f"{script}\n{ended.stdout[-4000:]}"
    return ended.stdout


def check_console(text):
    for command, printed in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        output = shell(command)
        # A page may leave out the end of what a command prints.
        assert output.startswith(printed), output


def check_c(text):
    with Path("example.c").open("a") as file:
        file.write(text)
    folders = f"-I{ROOT}/runtime/api $(pkg-config --cflags mpich)"
    shell(f"cc -fsyntax-only -Wall -Werror -include stdint.h {folders} example.c")


def run_examples(page, variables):
    """`variables` are those that the page takes for granted."""
    runners = {
        "python": lambda text: exec(compile(text, page, "exec"), variables),
        "sh": shell,
        "console": check_console,
        "c": check_c,
        "text": lambda text: None,
    }
    for is_left_out, language, text in BLOCK.findall(PAGES[page].read_text()):
        if not is_left_out:
            runners[language](text)
