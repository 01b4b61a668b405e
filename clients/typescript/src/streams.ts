/** Reads a stream's server-sent events. Each new connection goes on after the last chunk that the caller was given. */

import { createParser, type EventSourceMessage } from "eventsource-parser";
import { LedgerworkError, Unavailable } from "./errors.js";
import { parse } from "./json.js";
import { Deadline, pause, type CallOptions } from "./time.js";
import { SILENCE_MS, type Send, type Transport } from "./transport.js";
import type { Chunk } from "./types.js";

const RECONNECT_MS = 250;

export interface StreamOptions extends CallOptions {
  /** The `position` of the last chunk that you have. */
  after?: number;
  /** Ends the iteration with `Timeout` if no chunk comes for this long. */
  timeoutMs?: number;
}

export async function* follow<T>(
  transport: Transport,
  path: { run_id: string; name: string },
  { after = 0, signal, timeoutMs }: StreamOptions,
): AsyncGenerator<Chunk<T>, void> {
  const deadline = new Deadline({ signal, timeoutMs });
  const send: Send<unknown> = (api, init) =>
    api.GET("/api/v1/runs/{run_id}/streams/{name}", { ...init, params: { path, query: { after } } });
  try {
    for (;;) {
      const events = await transport.retrying({ signal: deadline.signal }, () =>
        open(transport, send, deadline.signal),
      );
      for await (const { event, data } of events) {
        deadline.signal.throwIfAborted();
        if (event === "end") return;
        const chunk = parse(data) as Chunk<T>;
        after = chunk.position;
        deadline.set(); // the caller's own time does not count
        yield chunk;
        deadline.set(timeoutMs);
      }
      await pause(RECONNECT_MS, deadline.signal);
    }
  } finally {
    deadline.close();
  }
}

async function open(transport: Transport, send: Send<unknown>, signal: AbortSignal) {
  const silence = new Deadline({ signal, timeoutMs: SILENCE_MS });
  const checked: Send<unknown> = async (api, init) => {
    const answer = await send(api, init);
    type = answer.response.headers.get("Content-Type");
    return answer;
  };
  let type = null as string | null;
  try {
    const body = await transport.send(checked, "stream", silence.signal);
    if (!type?.startsWith("text/event-stream")) throw new LedgerworkError("The answer is no stream. Check the URL.");
    if (!body) throw new Unavailable("The stream was empty.");
    return eventsOf(body as ReadableStream<Uint8Array>, silence);
  } catch (error) {
    silence.close();
    throw error;
  }
}

/** It ends when the connection does, for whatever reason. An event that was cut short is dropped. */
async function* eventsOf(body: ReadableStream<Uint8Array>, silence: Deadline): AsyncGenerator<EventSourceMessage> {
  const events: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (event) => events.push(event) });
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  try {
    for (;;) {
      silence.set(SILENCE_MS);
      const bytes = (await reader.read().catch(() => undefined))?.value;
      silence.set();
      if (!bytes) return;
      parser.feed(decoder.decode(bytes, { stream: true }));
      yield* events.splice(0);
    }
  } finally {
    silence.close();
  }
}
