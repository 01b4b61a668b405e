"""`App`: the steps, workflows and subscribers that a worker runs."""

import inspect
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast, overload
from zoneinfo import ZoneInfo

from ledgerwork.api.authoring.channels import Channels
from ledgerwork.api.authoring.durable import AsyncDurable, Declare, DurableFunction, DurableOptions
from ledgerwork.api.authoring.embedding import EmbeddedWorker, WorkerOptions
from ledgerwork.api.authoring.flow import Flow
from ledgerwork.api.authoring.functions import ExpressionFunction
from ledgerwork.api.authoring.lifespan import Lifespan, check_lifespan
from ledgerwork.api.authoring.options import Retry, check_options
from ledgerwork.api.authoring.programs import Agent, AgentOptions, Check, CheckOptions, Text
from ledgerwork.api.authoring.python_workflows import PythonWorkflow, WorkflowOptions
from ledgerwork.api.authoring.remote import RemoteOptions, RemoteStep, named
from ledgerwork.api.authoring.schedules import ScheduleOptions, declaration
from ledgerwork.api.authoring.steps import F, P, Step, StepOptions
from ledgerwork.api.authoring.transactions import (
    SESSION,
    DeclareTransaction,
    Eraser,
    TransactionOptions,
    TransactionStep,
)
from ledgerwork.api.authoring.workflows import Budget, Workflow
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.catalog import Subscribed
from ledgerwork.core.events.governance import DispatchRegistered
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD
from ledgerwork.core.graphs.policy import eraser_of, handler
from ledgerwork.core.names import check_addressable, check_name
from ledgerwork.core.schedules import Declaration
from ledgerwork.core.size_limits import Limits, positive_int
from ledgerwork.store.connections.settings import find_limits

R = TypeVar("R")

TOPIC = "topic"
_SUBSCRIBER_RETRY = Retry(max_attempts=5, backoff="250ms")


class App(Channels):
    """Declares steps, workflows and subscribers. It touches no database: a worker registers them when it starts.

    Each worker enters `lifespan` before its first step and leaves it after its last. What that yields is `ctx.deps`.
    """

    def __init__(
        self, name: str | None = None, *, lifespan: Lifespan | None = None, limits: Limits | None = None
    ) -> None:
        super().__init__()
        self.name, self.lifespan = name, check_lifespan(lifespan)
        self.limits = find_limits(limits)
        self.workflows: dict[str, Workflow] = {}
        self.dispatchers: dict[str, DispatchRegistered] = {}
        self.schedules: dict[str, Declaration] = {}
        self.functions: dict[str, ExpressionFunction] = {}
        self._handlers: dict[str, Step[..., Any]] = {}
        self._subscribers: dict[str, tuple[Step[..., Any], tuple[str, ...]]] = {}

    @overload
    def step(self, fn: Callable[P, R], /, **options: Unpack[StepOptions]) -> Step[P, R]: ...
    @overload
    def step(self, /, **options: Unpack[StepOptions]) -> Callable[[Callable[P, R]], Step[P, R]]: ...
    def step(self, fn: Any = None, /, **options: Unpack[StepOptions]) -> Any:
        """Declare a step. With no `effect=` it must be safe to repeat; with no `retry=` it has one attempt."""
        if fn is None:
            Step(lambda: None, **options)  # so that a wrong option is reported on its own line
            return partial(self.step, **options)
        return self._add(Step(fn, **options), "step")

    @overload
    def remote(self, fn: str, /, **options: Unpack[RemoteOptions]) -> Step[..., Any]: ...
    @overload
    def remote(self, fn: Callable[P, R], /, **options: Unpack[RemoteOptions]) -> Step[P, R]: ...
    @overload
    def remote(self, /, **options: Unpack[RemoteOptions]) -> Callable[[Callable[P, R]], Step[P, R]]: ...
    def remote(self, fn: Any = None, /, **options: Unpack[RemoteOptions]) -> Any:
        """Declare a step that a remote worker runs. Give a function with no body, or only the step's name.

        With `reconcile=True` and `compensate=True`, that worker is also asked to reconcile and to undo the effect.
        """
        if fn is None:
            return partial(self.remote, **options)
        return self._add(RemoteStep(named(fn) if isinstance(fn, str) else fn, **options), "step")

    def transaction(self, engine: object, /, **options: Unpack[TransactionOptions]) -> DeclareTransaction:
        """Declare a step that commits exactly once in your own database, through its parameter `session`.

        `engine` is a SQLAlchemy engine, sync or async, or a function from `ctx.deps` to one. The step's result commits
        together with its writes when it returns, so it must not commit by itself.
        """
        from ledgerwork.api import databases  # it loads the database driver

        if not callable(engine) or hasattr(engine, "begin"):  # a sessionmaker is callable too
            databases.of_engine(engine)
        if inspect.isfunction(engine) and SESSION in inspect.signature(engine).parameters:
            raise InvalidValue("Give @app.transaction the engine to use, as in @app.transaction(engine).")

        def source(deps: object) -> databases.Database:
            return databases.of_engine(engine(deps) if callable(engine) else engine)

        return cast(DeclareTransaction, partial(self._add_transaction, source=source, takes_session=True, **options))

    def _add_transaction(self, fn: Callable[..., R], **terms: Any) -> Step[..., R]:
        return self._add(TransactionStep(fn, **terms), "step")

    def agent(self, name: str, command: Sequence[Text] | None = None, **options: Unpack[AgentOptions]) -> Agent:  # type: ignore[misc]
        """Declare a step that runs a program, with no shell. It reads its task as JSON and writes a verdict.

        No second process starts for the step while the first may still be running. A preset needs no command.
        """
        self._add(agent := Agent(name, command, self.limits, **options), "step")
        return agent

    def check(self, name: str, command: Sequence[Text], **options: Unpack[CheckOptions]) -> Check:  # type: ignore[misc]
        """Declare a step that runs tests and reads their JUnit XML. It fails unless they pass or `accept` allows."""
        self._add(check := Check(name, command, self.limits, **options), "step")
        return check

    @overload
    def durable(
        self, fn: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[DurableOptions]
    ) -> AsyncDurable[P, R]: ...
    @overload
    def durable(self, fn: Callable[P, R], /, **options: Unpack[DurableOptions]) -> DurableFunction[P, R, R]: ...
    @overload
    def durable(self, /, **options: Unpack[DurableOptions]) -> Declare: ...
    def durable(self, fn: Any = None, /, **options: Unpack[DurableOptions]) -> Any:
        """Declare a workflow as a plain function, async or sync. The keys of a run's input are its parameters.

        The function may be replayed from its first line, so it must reach the world only through `ctx`.
        """
        if fn is None:
            return partial(self.durable, **options)
        return self._add_workflow(DurableFunction(fn, self.limits, self.workflows, **options))

    @overload
    def workflow(self, fn: Callable[[Flow], object], /, **options: Unpack[WorkflowOptions]) -> Workflow: ...
    @overload
    def workflow(self, /, **options: Unpack[WorkflowOptions]) -> Callable[[Callable[[Flow], object]], Workflow]: ...
    def workflow(self, fn: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
        """Declare a workflow. The function builds the graph, and returns the references that form the result."""
        if fn is None:
            return partial(self.workflow, **options)
        return self._add_workflow(PythonWorkflow(fn, self.limits, self.workflows, **options))

    def load(
        self,
        path: str | Path,
        values: Mapping[str, str | int] | None = None,
        *,
        name: str | None = None,
        strict: bool = True,
        budget: Budget | None = None,
    ) -> Workflow:
        """Declare the workflow of a JSON, YAML or `.bloge` file, or of a shipped template, given by its name.

        First declare the steps, functions and workflows that it uses. The other arguments are for work graphs:
        `values` fills placeholders, and `strict=False` lets a node do without a default edge.
        """
        # The imports are here so that only apps with such a file load its parser.
        steps = self._steps()
        if not str(path).lower().endswith(".bloge"):
            from ledgerwork.api.authoring.work_graphs import WorkFile, WorkGraph

            file = WorkFile(str(path), self.limits, values, strict=strict)
            return self._add_workflow(WorkGraph(file, steps, self.workflows, name, budget))
        if values or name or budget:
            raise InvalidValue("values, name= and budget= are for work graphs. A .bloge file has none of them.")
        from ledgerwork.api.authoring.bloge import BlogeWorkflow, File

        return self._add_workflow(BlogeWorkflow(File(path, self.limits), steps, self.workflows, self.functions))

    def planner_prompt(
        self,
        agents: Collection[str | Step[..., Any]] | Mapping[str, str] | None = None,
        *,
        max_backward: int = DEFAULT_MAX_BACKWARD,
    ) -> str:
        """A prompt that teaches a model to write a valid plan, with the validator's own rules and limits.

        `agents` are the steps that the plan may use, or a mapping from their names to what they do. By default they
        are all that have been declared so far. `max_backward` is that of the workflow that runs the plan.
        """
        from ledgerwork.api.authoring.planning import planner_prompt

        return planner_prompt(self._steps(), agents, self.limits, max_backward)

    def _steps(self) -> list[Step[..., Any]]:
        steps = (step for key, step in self._handlers.items() if key == handler(step.policy, "step"))
        return [step for step in steps if not step.policy.durable]

    @overload
    def function(self, fn: F, /, *, name: str | None = None) -> F: ...
    @overload
    def function(self, /, *, name: str | None = None) -> Callable[[F], F]: ...
    def function(self, fn: Any = None, /, *, name: str | None = None) -> Any:
        """Declare a function for the expressions of `.bloge` files. It runs on a worker, perhaps more than once."""
        if fn is None:
            return partial(self.function, name=name)
        function = ExpressionFunction(fn, name, self.limits)
        if self.functions.setdefault(function.name, function) is not function:
            raise InvalidValue(f"This app has a function {function.name!r} already. Give one of them another name=.")
        return fn

    def _add_workflow(self, workflow: Workflow) -> Workflow:
        if workflow.name in self.workflows:
            raise InvalidValue(f"This app has a workflow {workflow.name!r} already. Give one of them another name=.")
        workflow.check()
        self.workflows[workflow.name] = workflow
        return workflow

    def subscriber(
        self, topic: str, *more: str, **options: Unpack[StepOptions]
    ) -> Callable[[Callable[P, R]], Step[P, R]]:
        """Declare a receiver of messages. In a topic, `*` stands for any text.

        Besides `ctx` and `topic` it takes one parameter, of any name, for the payload. It gets each run's
        messages in order. By default it is tried five times, so it must be safe to repeat.
        """
        topics = tuple(check_name(each, "A topic") for each in (topic, *more))
        if options.get("limit") is not None:
            raise InvalidValue(
                "limit= is for steps and workflows. Give a subscriber a queue= with few workers instead."
            )
        options.setdefault("retry", _SUBSCRIBER_RETRY)

        def declare(fn: Callable[P, R]) -> Step[P, R]:
            step = Step(fn, **options)
            if len([name for name in step.function.required if name != TOPIC]) > 1:
                raise InvalidValue(
                    f"The subscriber {step.name} may take ctx, topic, and one parameter for the payload."
                )
            self._add(step, "delivery")
            self._subscribers[step.name] = (step, topics)
            return step

        return declare

    def dispatch(self, role: str, workflow: Workflow | str, *, identity: str | None = None, limit: int = 1) -> None:
        """Start a run for each task that is addressed to the role: one for each task version and round.

        The input is `{"work", "round", "task", "reviews"}`. The runs act as `identity`, by default the role's
        name. That identity has at most `limit` of these runs open at a time.
        """
        name = self._known(workflow, " to dispatch to")
        if check_addressable(check_name(role, "A role"), "A role") in self.dispatchers:
            raise InvalidValue(f"This app dispatches the role {role!r} already.")
        who = role if identity is None else check_name(identity, "An identity")
        self.dispatchers[role] = DispatchRegistered(role, name, who, positive_int(limit, "limit"))

    def schedule(
        self, workflow: Workflow | str, cron: str, timezone: str | ZoneInfo = "UTC", **options: Unpack[ScheduleOptions]
    ) -> None:
        """Start one run at each time that the cron line names, however many workers there are.

        Each such time is a slot, which steps find in `ctx.slot`. The default `input` is `{"slot": ...}`.
        `missed` handles slots that no worker reached within `tolerance`: start the "latest", "all", or "skip" them.
        `overlap` applies if the last run is unfinished: "allow" both, "skip" the slot, "wait", or "replace" that run.
        """
        new = declaration(self._known(workflow, " to schedule"), cron, timezone, self.limits, options)
        if self.schedules.setdefault(new.name, new) is not new:
            raise InvalidValue(f"This app has a schedule {new.name!r} already. Give one of them another name=.")

    def worker(self, url: str | None = None, **options: Unpack[WorkerOptions]) -> EmbeddedWorker:
        """A worker in this process, for a `with` or `async with` block. It takes the options of the `worker` command.

        With `async with`, async steps run on the caller's event loop. At the end of the block, running steps get the
        grace period, and the rest are handed over to other workers.
        """
        check_options(options, WorkerOptions)
        # By name, since it is built from every layer above this one.
        worker: EmbeddedWorker = import_module("ledgerwork.interfaces.embedded").Embedded(self, url, options)
        return worker

    def invoke(self, call: Callable[[], Any], is_async: bool) -> Any:
        """A worker calls each step and plain callable through this, so that an integration can wrap them."""
        return call()

    def _add(self, step: Step[P, R], role: str) -> Step[P, R]:
        step.check_key()
        name = handler(step.policy, role)
        if self._handlers.setdefault(name, step) is not step:
            raise InvalidValue(f"This app has a {name} already. Give one of them another name= or version=.")
        if isinstance(step, TransactionStep):  # its versions share one eraser
            self._handlers.setdefault(handler(eraser_of(step.policy), "delivery"), Eraser(step))
        return step

    def handlers(self) -> dict[str, Step[..., Any]]:
        """Every step and subscriber by handler name, including other apps' steps that the workflows use."""
        for workflow in self.workflows.values():
            for step in (step for member in workflow.family for step in member.steps):
                self._add(step, "step")
        return dict(self._handlers)

    def subscriptions(self) -> list[Subscribed]:
        for step, _ in self._subscribers.values():
            step.check()
            step.check_annotations(step.function.required)
        return [Subscribed(topics, step.policy) for step, topics in self._subscribers.values()]
