/** Waits for an answer with one long poll after another. */

import { Timeout } from "./errors.js";
import { checkMs, pause } from "./time.js";
import type { Send, Terms, Transport } from "./transport.js";

// Below the idle timeouts of common proxies.
const LONGEST_POLL_MS = 25_000;
// When the time is up, the server gets this long to say so. Hence `timeoutMs: 0` finds an answer that is there.
const LAST_LOOK_MS = 5000;
// A server that is stopping answers every poll at once.
const SHORTEST_POLL_MS = 100;

interface Question<T> {
  /** The request that waits for so many seconds. */
  ask(wait: number): Send<T>;
  isAnswer(found: T): boolean;
  /** The message of the `Timeout`. */
  lack(found: T): string;
}

export async function poll<T>(transport: Transport, question: Question<T>, terms: Terms): Promise<T> {
  const endsAt = performance.now() + checkMs(terms.timeoutMs ?? Infinity, "timeoutMs");
  const leftMs = () => Math.max(endsAt - performance.now(), 0);
  const send: Send<T> = (api, init) => question.ask(Math.ceil(Math.min(leftMs(), LONGEST_POLL_MS)) / 1000)(api, init);
  for (let hasAsked = false; ; hasAsked = true) {
    const began = performance.now();
    const found = await transport.call(send, { ...terms, hasAsked, timeoutMs: leftMs() + LAST_LOOK_MS });
    if (question.isAnswer(found)) return found;
    if (!leftMs()) throw Object.assign(new Timeout(question.lack(found)), terms.change);
    await pause(Math.max(began + SHORTEST_POLL_MS - performance.now(), 0), terms.signal);
  }
}
