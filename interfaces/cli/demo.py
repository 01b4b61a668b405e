"""The command that plays the demo."""

from ledgerwork.interfaces.cli.base import cli


@cli.command(rich_help_panel="Try it")
def demo() -> None:
    """Watch orders meet a kill -9, a lost answer and a forger, on a throwaway database."""
    from ledgerwork.ops.demo.play import play

    play()
