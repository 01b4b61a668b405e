"""Evaluate rules that ask each other questions, without recursion and whatever the order of asking.

A rule is a generator: it yields an `Ask`, is sent the answer, and writes its own answers into the
shared table. When rules wait for each other in a circle, the least firm questions on that circle are
answered with `None`. A waiting rule waits for exactly one other, so the circle, and hence the
outcome, is the same wherever evaluation entered it.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

T = TypeVar("T")
Question = tuple[str, str]


class Firmness(IntEnum):
    WITNESS = 1  # does this decision or review count?
    TRANSITION = 2  # may this transition apply?
    FIRM = 3  # every circle has a question of the kinds above


Ask = tuple[Question, Firmness]
Deferred = Generator[Ask, Any, T]


@dataclass(slots=True)
class _Rule:
    steps: Deferred[None]
    ask: Ask | None = None
    cut: bool = False
    depth: int | None = None  # its place on the stack


class Solver(ABC):
    def __init__(self) -> None:
        self.answers: dict[Question, Any] = {}
        self._rules: dict[Question, _Rule] = {}
        self._stack: list[tuple[Question, Question, _Rule]] = []

    @abstractmethod
    def owner(self, question: Question) -> Question:
        """The name of the rule that answers the question. One rule may answer several."""

    @abstractmethod
    def start(self, question: Question) -> Deferred[None]: ...

    def solve(self, question: Question) -> Any:
        answers, stack = self.answers, self._stack
        if question not in answers:
            self._pursue(question)
        while stack:
            wanted, name, rule = stack[-1]
            if wanted in answers:
                rule.depth = None
                stack.pop()
            elif rule.ask and not rule.cut and rule.ask[0] not in answers:
                self._pursue(rule.ask[0])
            else:
                answer = answers[rule.ask[0]] if rule.ask and not rule.cut else None
                rule.cut = False
                try:
                    rule.ask = rule.steps.send(answer)
                except StopIteration:
                    assert wanted in answers, f"{name} ended without answering {wanted}"
                    del self._rules[name]
        return answers[question]

    def _pursue(self, question: Question) -> None:
        name = self.owner(question)
        if (rule := self._rules.get(name)) is None:
            rule = self._rules[name] = _Rule(self.start(name))
        if rule.depth is None:
            rule.depth = len(self._stack)
            self._stack.append((question, name, rule))
            return
        cycle = [waiting for _, _, waiting in self._stack[rule.depth :]]
        del self._stack[rule.depth + 1 :]
        weakest = min(waiting.ask[1] for waiting in cycle if waiting.ask)
        assert weakest < Firmness.FIRM, f"{question} rests on itself"
        for waiting in cycle:
            waiting.cut = waiting.ask is not None and waiting.ask[1] == weakest
        for waiting in cycle[1:]:
            waiting.depth = None
