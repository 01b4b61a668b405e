"""The parent's side of `worker --processes`."""

import logging
from contextlib import ExitStack

from prometheus_client import CollectorRegistry

from ledgerwork.ops.metrics.processes import ProcessMonitor
from ledgerwork.ops.metrics.server import monitoring
from ledgerwork.ops.process_link import Topic
from ledgerwork.ops.process_manager import ProcessManager

log = logging.getLogger("ledgerwork.worker")


def run_pool(count: int, metrics_host: str, metrics_port: int | None) -> int:
    """Keep `count` worker processes running until a signal stops them. Returns the exit status."""
    manager = ProcessManager(passes_sighup=True)
    with manager.handling_signals(), ExitStack() as stack:
        if metrics_port is not None:
            monitor, registry = ProcessMonitor(manager, count), CollectorRegistry()
            registry.register(monitor)
            probes = {"/healthz": monitor.why_dead, "/readyz": monitor.why_unready}
            url = stack.enter_context(monitoring(metrics_host, metrics_port, registry, probes))
            log.info("Metrics and health checks are at %s.", url)
        stack.callback(manager.drain)
        # The first starts alone, so that a mistake is printed once.
        if status := _start(manager, range(1, 2)) or _start(manager, range(2, count + 1)):
            return status
        while manager.wait():
            for child in manager.children:
                manager.replace_if_dead(child)
    return 0 if all(child.stopped_cleanly for child in manager.children) else 1


def _start(manager: ProcessManager, numbers: range) -> int | None:
    """Wait until the processes with these numbers are ready. If one cannot start, returns the status to exit with."""
    for number in () if manager.stopping else numbers:
        manager.start(number)
    waiting = set(numbers)
    while waiting and manager.wait():
        for child in manager.children:
            if child.has_said(Topic.READY):
                waiting.discard(child.number)
            elif child.number in waiting and child.could_not_start:
                if (status := child.process.returncode) < 0:
                    log.error("Worker process %s was ended by signal %s as it started.", child.number, -status)
                return max(status, 1)
            manager.replace_if_dead(child)
    return None
