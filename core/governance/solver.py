"""Evaluates rules that ask each other questions, without recursion.

A rule is a generator: it yields an `Ask`, is sent the answer, and writes its own answers to `answers`. When rules wait
for each other in a cycle, the least firm questions on it are answered with `None`. A rule waits for only one other at a
time, so the cycle and the result are the same wherever evaluation starts.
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
    FIRM = 3  # never answered with None: every cycle has a less firm question


Ask = tuple[Question, Firmness]
Deferred = Generator[Ask, Any, T]


@dataclass(slots=True)
class _Rule:
    steps: Deferred[None]
    ask: Ask | None = None
    cut: bool = False  # its question is to be answered with None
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
