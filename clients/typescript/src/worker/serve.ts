/** Claims remote steps while there is room for them, and drains when asked to stop. */

import { InvalidValue, OutcomeUnknown } from "../errors.js";
import { backoffMs, checkMs, pause } from "../time.js";
import { Transport, type Connection } from "../transport.js";
import type { Schemas, Task } from "../types.js";
import { Attempt } from "./attempt.js";
import type { Step } from "./steps.js";

// A claim is never abandoned, since the attempts in its answer would be lost. So stopping may take this long.
const CLAIM_SECONDS = 1;
const MOST_TASKS_A_CLAIM = 100;
// How long steps get to react to their signal and report, once the grace is over.
const LAST_WORDS_MS = 5000;

export interface ServeOptions extends Omit<Connection, "retryMs"> {
  /** By `name`, which means version 1, or by `name@version`. A function is a step that only has `run`. */
  steps: Record<string, Step | Step["run"]>;
  /** The default is all of the token's queues. */
  queues?: string[];
  /** How many tasks run at once. The default is 10. */
  concurrency?: number;
  /** How long a task stays this worker's without a heartbeat. The default is 30 seconds. */
  leaseMs?: number;
  /** Abort it to stop the worker. */
  signal?: AbortSignal;
  /** How long running steps may go on after that, before their own signals abort. The default is 30 seconds. */
  graceMs?: number;
  /** Told of the worker's own troubles, such as an outage. A step's errors go to its run instead. */
  onError?(error: unknown, task?: Task): void;
}

/**
 * Serves the steps until `signal` aborts, and waits out outages. If the server refuses a claim, as for a revoked
 * token, it drains and then rejects.
 *
 * `unfinished` counts the tasks that had not been reported by the end. They go on for as long as the process does.
 */
export async function serve(options: ServeOptions): Promise<{ unfinished: number }> {
  const { signal, queues, leaseMs, concurrency = 10 } = options;
  if (!Number.isInteger(concurrency) || concurrency < 1) throw new InvalidValue("concurrency must be 1 or more.");
  const graceMs = checkMs(options.graceMs ?? 30_000, "graceMs");
  const [transport, steps, log] = [new Transport(options), byVersionedName(options.steps), logger(options)];
  const running = new Map<Attempt, Promise<void>>();
  let wake = () => {};
  const onAbort = () => wake();

  function begin(task: Task): void {
    const attempt = new Attempt(transport, task, (error) => log(error, task));
    const performed = attempt.perform(steps.get(`${task.step}@${task.version}`)).then(() => {
      running.delete(attempt);
      wake();
    });
    running.set(attempt, performed);
  }

  signal?.addEventListener("abort", onAbort);
  try {
    for (let failures = 0; !signal?.aborted;) {
      const max = Math.min(concurrency - running.size, MOST_TASKS_A_CLAIM);
      if (!max) {
        await new Promise<void>((resolve) => (wake = resolve));
        continue;
      }
      try {
        (await claim(transport, { steps: [...steps.keys()], queues, max, lease_ms: leaseMs })).forEach(begin);
        failures = 0;
      } catch (error) {
        if (!(error instanceof OutcomeUnknown)) throw error;
        if (!failures) log(error);
        await pause(backoffMs(failures++), signal);
      }
    }
  } finally {
    signal?.removeEventListener("abort", onAbort);
    await settled(running.values(), graceMs);
    for (const attempt of running.keys()) attempt.interrupt("stopping");
    await settled(running.values(), LAST_WORDS_MS);
  }
  return { unfinished: running.size };
}

async function claim(transport: Transport, wanted: Schemas["Claim"]): Promise<Task[]> {
  const body = { ...wanted, wait: CLAIM_SECONDS };
  const answer = await transport.call((api, init) => api.POST("/api/v1/worker/claim", { ...init, body }), {
    retryMs: 0,
  });
  return answer.tasks;
}

async function settled(work: Iterable<Promise<void>>, mostMs: number): Promise<void> {
  const over = new AbortController();
  await Promise.race([Promise.all(work), pause(mostMs, over.signal)]);
  over.abort();
}

function byVersionedName(given: ServeOptions["steps"]): Map<string, Step> {
  const steps = new Map<string, Step>();
  for (const [name, each] of Object.entries(given)) {
    const step = typeof each === "function" ? { run: each } : each;
    if (typeof step?.run !== "function") throw new InvalidValue(`The step "${name}" has no run function.`);
    steps.set(name.includes("@") ? name : `${name}@1`, step);
  }
  return steps;
}

/** A logger that throws must not keep a step from being reported. */
function logger({ onError }: ServeOptions): (error: unknown, task?: Task) => void {
  return (error, task) => {
    try {
      if (onError) onError(error, task);
      else console.error(task ? `ledgerwork: run "${task.run_id}", ${task.node}:` : "ledgerwork:", String(error));
    } catch (fault) {
      console.error(fault);
    }
  };
}
