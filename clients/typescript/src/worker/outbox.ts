/** Sends one attempt's chunks, state and progress in the order in which they were written, one request at a time. */

import { InvalidValue } from "../errors.js";
import { parse, snapshot, stringify } from "../json.js";
import type { Transport } from "../transport.js";
import type { Schemas } from "../types.js";
import type { Interrupted, Progressed } from "./steps.js";

// The server's limits. One chunk over the first would have its whole batch refused.
const MOST_CHUNK_BYTES = 64 * 1024;
const MOST_CHUNKS_A_BATCH = 1000;
const COST_LIMIT = 1e12;
// Well within the server's limit for a body.
const FULL_BATCH_BYTES = 256 * 1024;
// Past this, `write` resolves only once its chunk has been sent.
const MOST_UNSENT_BYTES = 1024 * 1024;
const UNTIL_ANSWERED = { retryMs: Infinity };

interface Batch {
  body: Schemas["Write"];
  bytes: number;
}

export class Outbox {
  #last: Promise<unknown> = Promise.resolve();
  /** The newest batch, for as long as chunks can join it. */
  #open?: Batch;
  #written = 0;
  #unsentBytes = 0;
  /** In millionths, as the server counts, so that ten times 0.1 is exactly 1. */
  #spent = 0;

  constructor(
    private readonly transport: Transport,
    private readonly lease: string,
    private readonly interrupt: (why: Interrupted["why"]) => void,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Resolves once all that was written so far has been stored or refused. It never rejects. */
  async flush(): Promise<void> {
    await this.#last;
  }

  progress(stage: string, fact: unknown): Promise<Progressed> {
    return this.#report({ stage, fact });
  }

  /** It sends the attempt's total, which the server counts once however often it is sent. */
  spend(cost: number): Promise<Progressed> {
    if (typeof cost !== "number" || !(cost >= 0 && cost + this.#spent / 1e6 < COST_LIMIT))
      throw new InvalidValue(`A cost is a number from 0 to a trillion, not ${String(cost)}.`);
    this.#spent += Math.round(cost * 1e6);
    return this.#report({ total_cost: this.#spent / 1e6 });
  }

  #report(fields: Omit<Schemas["Progress"], "lease">): Promise<Progressed> {
    const body = snapshot({ lease: this.lease, ...fields });
    this.#open = undefined;
    return this.#enqueue(async () => {
      const answer = await this.transport.call(
        (api, init) => api.POST("/api/v1/worker/progress", { ...init, body }),
        UNTIL_ANSWERED,
      );
      if (answer.state !== "held") this.interrupt(answer.state);
      return answer;
    });
  }

  setState(name: string, value: unknown): Promise<boolean> {
    const body = snapshot({ lease: this.lease, name, value });
    this.#open = undefined;
    return this.#enqueue(async () => {
      const answer = this.transport.call(
        (api, init) => api.POST("/api/v1/worker/state", { ...init, body }),
        UNTIL_ANSWERED,
      );
      return (await answer).accepted;
    });
  }

  write(stream: string, ttl: string | undefined, chunk: unknown): Promise<void> {
    const text = stringify(chunk);
    const bytes = new TextEncoder().encode(text).length;
    if (bytes > MOST_CHUNK_BYTES)
      throw new InvalidValue(`A chunk has ${bytes} bytes; the limit is ${MOST_CHUNK_BYTES}.`);
    const batch = this.#batchFor(stream, ttl);
    batch.body.values.push(parse(text));
    batch.bytes += bytes;
    this.#written++;
    this.#unsentBytes += bytes;
    return this.#unsentBytes > MOST_UNSENT_BYTES ? this.flush() : Promise.resolve();
  }

  #batchFor(stream: string, ttl: string | undefined): Batch {
    const open = this.#open;
    const hasRoom = open && open.bytes < FULL_BATCH_BYTES && open.body.values.length < MOST_CHUNKS_A_BATCH;
    if (hasRoom && open.body.stream === stream && open.body.ttl === ttl) return open;
    // The offset names the chunks, so that the server stores a batch once however often it is sent.
    const body = { lease: this.lease, stream, ttl, offset: this.#written, values: [] };
    const batch = (this.#open = { body, bytes: 0 });
    void this.#enqueue(async () => {
      if (this.#open === batch) this.#open = undefined;
      await this.transport
        .call((api, init) => api.POST("/api/v1/worker/chunks", { ...init, body }), UNTIL_ANSWERED)
        .finally(() => (this.#unsentBytes -= batch.bytes));
    });
    return batch;
  }

  /** A refusal is logged, so a step that does not await its writes causes no unhandled rejection. */
  #enqueue<T>(send: () => Promise<T>): Promise<T> {
    const sent = this.#last.then(send);
    this.#last = sent.catch(this.onError);
    return sent;
  }
}
