/**
 * Performs one task, and reports how it ended.
 *
 * Only the step's own `Fail`, `Flake` or `NOT_DONE` says that there was no effect. All else that goes wrong, here or
 * in the step, is reported as a plain failure, which leaves the effect unknown.
 */

import { snapshot } from "../json.js";
import type { Transport } from "../transport.js";
import type { Schemas, Task } from "../types.js";
import { keepLease } from "./lease.js";
import { Outbox } from "./outbox.js";
import { Fail, Flake, Interrupted, NOT_DONE, type Context, type Step } from "./steps.js";

const UNTIL_ANSWERED = { retryMs: Infinity };
// The server keeps less than this of an error's text, and would refuse a report that is too large.
const LONGEST_TEXT = 65_536;

export class Attempt {
  readonly #interruption = new AbortController();
  readonly #messages: Schemas["Message"][] = [];
  readonly #outbox: Outbox;

  constructor(
    private readonly transport: Transport,
    private readonly task: Task,
    private readonly onError: (error: unknown) => void,
  ) {
    this.#outbox = new Outbox(transport, task.lease, this.interrupt, onError);
  }

  readonly interrupt = (why: Interrupted["why"]): void => this.#interruption.abort(new Interrupted(why));

  /** It never rejects. If no report can be made, the lease expires as if the worker had died. */
  async perform(step: Step | undefined): Promise<void> {
    const done = new AbortController();
    void keepLease(this.transport, this.task, done.signal, this.interrupt, this.onError);
    try {
      const [ending] = await Promise.allSettled([this.#call(step)]);
      await this.#outbox.flush();
      await (ending.status === "fulfilled" ? this.#complete(ending.value) : this.#fail(ending.reason));
    } catch (error) {
      this.onError(error);
      await this.#fail(new Error(`The step ended, but its report was not accepted. ${textOf(error)}`)).catch(
        this.onError,
      );
    } finally {
      done.abort();
    }
  }

  async #call(step: Step | undefined): Promise<unknown> {
    const { lease, inputs, receipt, ...facts } = this.task;
    const ctx: Context = {
      ...facts,
      signal: this.#interruption.signal,
      progress: (stage, fact) => this.#outbox.progress(stage, fact),
      spend: (cost) => this.#outbox.spend(cost),
      setState: (name, value) => this.#outbox.setState(name, value),
      stream: (name, options) => ({ write: (chunk) => this.#outbox.write(name, options?.ttl, chunk) }),
      emit: (topic, payload) => void this.#messages.push(snapshot({ topic, payload })),
    };
    if (facts.kind === "run" && step) return step.run(inputs, ctx);
    if (facts.kind === "reconcile" && step?.reconcile) return step.reconcile(inputs, ctx);
    if (facts.kind === "compensate" && step?.compensate) return step.compensate(inputs, receipt, ctx);
    throw new Error(`This worker's step "${facts.step}" has no ${facts.kind} function.`);
  }

  async #complete(output: unknown): Promise<void> {
    const answer = output === NOT_DONE ? { not_done: true } : { output, emit: this.#messages };
    const body = snapshot({ lease: this.task.lease, ...answer });
    await this.transport.call((api, init) => api.POST("/api/v1/worker/complete", { ...init, body }), UNTIL_ANSWERED);
  }

  async #fail(error: unknown): Promise<void> {
    const body: Schemas["Failure"] = { lease: this.task.lease, message: textOf(error) };
    if (error instanceof Error) {
      Object.assign(body, { type: textOf(error.name), traceback: error.stack && textOf(error.stack) });
    }
    if (error instanceof Fail) body.verdict = error.verdict;
    if (error instanceof Flake) Object.assign(body, { flake: true, retry_after_ms: Math.ceil(error.retryAfterMs) });
    await this.transport.call((api, init) => api.POST("/api/v1/worker/fail", { ...init, body }), UNTIL_ANSWERED);
  }
}

/** Anything can be thrown. Its text is repaired rather than refused, or the report would be lost with it. */
function textOf(thrown: unknown): string {
  const text = String(thrown instanceof Error ? thrown.message : thrown);
  return text.slice(0, LONGEST_TEXT).replace(/\p{Surrogate}/gu, "\ufffd");
}
