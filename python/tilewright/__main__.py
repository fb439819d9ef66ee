"""`python -m tilewright` is the `tilewright` command."""

from _tilewright_programs import main

main()
