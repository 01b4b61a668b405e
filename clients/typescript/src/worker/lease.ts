/** Renews one attempt's lease. */

import { NotFound } from "../errors.js";
import { Deadline, pause } from "../time.js";
import type { Transport } from "../transport.js";
import type { Task } from "../types.js";
import type { Interrupted } from "./steps.js";

const BEATS_A_LEASE = 4;
// The server notices a timeout only at a heartbeat, so one is sent this long after the step's time is up.
const PAST_TIMEOUT_MS = 20;

/**
 * Sends heartbeats until `done` aborts, even after an interruption: they keep the reconciler from starting while
 * the step's call still runs.
 */
export async function keepLease(
  transport: Transport,
  task: Task,
  done: AbortSignal,
  interrupt: (why: Interrupted["why"]) => void,
  onError: (error: unknown) => void,
): Promise<void> {
  const body = { lease: task.lease };
  const timesOutAt = performance.now() + (task.timeout_ms ?? Infinity) + PAST_TIMEOUT_MS;
  // A worker that is cut off is told nothing, while another may take its step over.
  const expiry = new Deadline({ timeoutMs: task.lease_ms });
  expiry.signal.addEventListener("abort", () => done.aborted || interrupt("unreachable"));
  for (;;) {
    const leftMs = timesOutAt - performance.now();
    await pause(Math.min(task.lease_ms / BEATS_A_LEASE, leftMs > 0 ? leftMs : Infinity), done);
    const sentAt = performance.now();
    try {
      const terms = { signal: done, retryMs: Infinity, timeoutMs: task.lease_ms / 2 };
      const beat = await transport.call((api, init) => api.POST("/api/v1/worker/heartbeat", { ...init, body }), terms);
      if (beat.state !== "held") interrupt(beat.state);
      if (beat.renewed) expiry.set(Math.max(sentAt + task.lease_ms - performance.now(), 0));
    } catch (error) {
      if (done.aborted) return expiry.close();
      if (error instanceof NotFound) interrupt("lost");
      onError(error);
    }
  }
}
