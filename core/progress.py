"""How a run's stage is stored, and how it and the run's cost are written for people."""

from decimal import Decimal

from ledgerwork.core import payloads
from ledgerwork.core.size_limits import Limits


def encode_stage(stage: str, fact: object, limits: Limits) -> bytes:
    """The payload of `run.progress`, for a fact that is JSON data. Equal reports have equal bytes."""
    return payloads.canonical(payloads.encode({"stage": stage, "fact": fact}, "progress", limits))


def stage_text(stage: object, fact: object) -> str:
    parts = (stage,) if fact is None else (stage, fact)
    return ": ".join(part if isinstance(part, str) else payloads.show(part).decode() for part in parts)


def cost_text(millionths: int) -> str:
    return f"{Decimal(millionths).scaleb(-6):,f}".rstrip("0").rstrip(".")
