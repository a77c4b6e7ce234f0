"""`python -m tegula` is the `tegula` command."""

from tegula._commands import main

main()
