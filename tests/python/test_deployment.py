"""`tegula` is the one file that a deployment needs: it is small, and needs only the C library."""

import re
import subprocess

from harness import TEGULA

MOST_BYTES = 2_000_000


def test_stripped_command_is_small(tmp_path):
    stripped = tmp_path / "tegula"
    subprocess.run(["llvm-strip-22", TEGULA, "-o", stripped], check=True)
    assert stripped.stat().st_size < MOST_BYTES


def test_command_links_only_the_c_library():
    listing = subprocess.check_output(["llvm-readelf-22", "--dynamic", TEGULA], text=True)
    libraries = set(re.findall(r"\(NEEDED\).*\[([\w+]+)", listing))
    assert "libc" in libraries
    assert libraries <= {"libc", "libm", "ld"}
