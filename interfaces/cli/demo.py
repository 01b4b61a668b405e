"""The command that plays the demo."""

from ledgerwork.ops.demo.play import play


def demo() -> None:
    play()
