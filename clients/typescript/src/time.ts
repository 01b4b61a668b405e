/** Pauses and deadlines that an `AbortSignal` can end. */

import { InvalidValue, Timeout } from "./errors.js";

// A longer timer would fire at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 3000;

export interface CallOptions {
  /** Ends the call, which rejects with the signal's reason. It takes back nothing that was sent. */
  signal?: AbortSignal;
  /** Ends the call with `Timeout`. It takes back nothing that was sent. */
  timeoutMs?: number;
}

/** A signal that follows the caller's, and aborts with `Timeout`. `AbortSignal.any` leaks on Node 20. */
export class Deadline {
  readonly #controller = new AbortController();
  readonly signal = this.#controller.signal;
  readonly #parent?: AbortSignal;
  readonly #follow = () => this.#controller.abort(this.#parent?.reason);
  #timer?: ReturnType<typeof setTimeout>;

  constructor({ signal, timeoutMs }: CallOptions) {
    this.set(timeoutMs);
    this.#parent = signal;
    if (signal?.aborted) this.#follow();
    signal?.addEventListener("abort", this.#follow);
  }

  /** Counts anew from now. Without `ms`, it stops counting. */
  set(ms?: number): void {
    clearTimeout(this.#timer);
    if (ms === undefined || checkMs(ms, "timeoutMs") > LONGEST_TIMER_MS) return;
    this.#timer = setTimeout(() => this.#controller.abort(new Timeout("There was no answer in time.")), ms);
  }

  /** Also ends a request that still uses the signal. */
  close(): void {
    this.set();
    this.#parent?.removeEventListener("abort", this.#follow);
    this.#controller.abort();
  }
}

export function checkMs(ms: number, name: string): number {
  if (typeof ms === "number" && ms >= 0) return ms;
  throw new InvalidValue(`${name} must be a number of milliseconds, and not ${ms}.`);
}

/** Resolves after `ms`, or as soon as the signal has aborted. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, Math.min(ms, LONGEST_TIMER_MS));
    if (signal?.aborted) end();
    else signal?.addEventListener("abort", end);
  });
}

/** The jitter keeps the callers of a server that comes back from arriving together. */
export function backoffMs(failures: number): number {
  return Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
}
