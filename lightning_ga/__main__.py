from lightning_ga.cli import main

main(prog_name="lightning-ga")
