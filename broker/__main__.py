"""`python -m broker` is the `stockade` command."""

from broker.cli import main

main()
