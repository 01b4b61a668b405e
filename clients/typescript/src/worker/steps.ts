/** What the author of a remote step writes against. */

import type { Schemas, Task } from "../types.js";

/** A reconciler returns it when the provider says that the effect did not happen. */
export const NOT_DONE: unique symbol = Symbol.for("ledgerwork.NOT_DONE");

/** Throw it to fail a step without a retry. It also declares that this attempt had no effect. */
export class Fail extends Error {
  override name = "Fail";
  readonly verdict: Schemas["Verdict"];

  constructor(reason: string, { note, target }: Omit<Schemas["Verdict"], "reason"> = {}) {
    super(note ? `${reason}: ${note}` : reason);
    this.verdict = { reason, note, target };
  }
}

/** Throw it when the infrastructure failed and this attempt had no effect. The step is tried again. */
export class Flake extends Error {
  override name = "Flake";
  readonly retryAfterMs: number;

  constructor(message?: string, options: { retryAfterMs?: number } = {}) {
    super(message);
    this.retryAfterMs = options.retryAfterMs ?? 0;
  }
}

/** The reason of a step's `ctx.signal`. `unreachable` means that no heartbeat got through for a whole lease. */
export class Interrupted extends Error {
  override name = "Interrupted";

  constructor(readonly why: Exclude<Schemas["Beat"]["state"], "held"> | "unreachable" | "stopping") {
    super(`The step was asked to stop: ${why}.`);
  }
}

export type Progressed = Schemas["Progressed"];

export interface StreamWriter<T = unknown> {
  /** Adds a chunk, which is stored before the step's result is. Await it to slow down while the server is behind. */
  write(chunk: T): Promise<void>;
}

export interface Context extends Omit<Task, "lease" | "inputs" | "receipt"> {
  /** Aborts when the attempt is no longer wanted. Stop if that is safe. Whatever the step then does is reported. */
  signal: AbortSignal;
  /** Reports what the step is doing. A report that equals its latest one is dropped. */
  progress(stage: string, fact?: unknown): Promise<Progressed>;
  /** Adds to the run's cost. If that exceeds the budget, and the step has no effect, `signal` aborts. */
  spend(cost: number): Promise<Progressed>;
  /** Sets a value of the run's state. Resolves to false if the attempt is over, so that nothing was stored. */
  setState(name: string, value: unknown): Promise<boolean>;
  stream<T = unknown>(name: string, options?: Pick<Schemas["Write"], "ttl">): StreamWriter<T>;
  /** Sends a message to the topic's subscribers. It commits with the step's success, or not at all. */
  emit(topic: string, payload?: unknown): void;
}

type Awaitable<T> = T | Promise<T>;

export interface Step<Inputs = any, Output = any> {
  /** Any error other than `Fail` or `Flake` means that the effect may have happened. */
  run(inputs: Inputs, ctx: Context): Awaitable<Output>;
  /** Asks the provider whether the effect happened. Return its receipt or `NOT_DONE`, and throw if you cannot tell. */
  reconcile?(inputs: Inputs, ctx: Context): Awaitable<Output | typeof NOT_DONE>;
  compensate?(inputs: Inputs, receipt: Output, ctx: Context): unknown;
}
