"""Lets `python -m lightning_ga` stand for the command."""

from lightning_ga.cli import main

main(prog_name="lightning-ga")
