/** Starts runs and finds them. */

import { snapshot } from "./json.js";
import { Run } from "./run.js";
import type { CallOptions } from "./time.js";
import { newId, Transport, type Connection } from "./transport.js";
import type { RunInfo, RunQuery, Schemas } from "./types.js";

/** The types of a workflow's input and output. They are your word, and are not checked when the program runs. */
export interface Workflow {
  input: unknown;
  output: unknown;
}

export interface StartOptions extends Omit<Schemas["Start"], "workflow" | "input" | "at">, CallOptions {
  /** A time, or a duration from now such as `"2h"`, before which the run does not begin. */
  at?: Date | string;
}

export interface SignalWithStartOptions
  extends Omit<Schemas["SignalWithStart"], "workflow" | "input" | "signal">, CallOptions {
  /** The name of the signal to send. */
  name: string;
}

export interface RunFilters extends Omit<RunQuery, "label" | "after" | "limit" | "since">, CallOptions {
  /** Only runs that have all of these. */
  labels?: Schemas["Start"]["labels"];
  /** Only runs started at or after this time, or this recently. */
  since?: Date | string;
  /** How many runs one request fetches. `timeoutMs` applies to each request. */
  pageSize?: number;
}

/** `W` maps the names of your workflows to their types. */
export class Client<W extends { [Name in keyof W]: Workflow } = Record<string, Workflow>> {
  readonly #transport: Transport;

  constructor(connection: Connection) {
    this.#transport = new Transport(connection);
  }

  /**
   * Starts a run, which is durable once this resolves. A known `id` gives that run again if the input is the same,
   * and otherwise throws `IdConflict`. A debounced start can have no id, so it is sent only once.
   */
  async start<Name extends keyof W & string>(
    workflow: Name,
    input: W[Name]["input"],
    { signal, timeoutMs, at, ...options }: StartOptions = {},
  ): Promise<Run<W[Name]["output"]>> {
    const id = options.id ?? (options.debounce ? undefined : newId());
    const body = snapshot({ ...options, workflow, input, id, at: asText(at) });
    const terms = { signal, timeoutMs, change: { id }, retryMs: id === undefined ? 0 : undefined };
    const run = await this.#transport.call((api, init) => api.POST("/api/v1/runs", { ...init, body }), terms);
    return this.run(run.id);
  }

  /** Starts the run unless it exists, and sends it a signal. Both commit, or neither does. */
  async signalWithStart<Name extends keyof W & string>(
    workflow: Name,
    input: W[Name]["input"],
    { signal, timeoutMs, name, ...options }: SignalWithStartOptions,
  ): Promise<Run<W[Name]["output"]>> {
    const body = snapshot({ ...options, workflow, input, signal: name, key: options.key ?? newId() });
    const terms = { signal, timeoutMs, change: { id: body.id, key: body.key } };
    await this.#transport.call((api, init) => api.POST("/api/v1/signal-with-start", { ...init, body }), terms);
    return this.run(body.id);
  }

  /** A handle on a run. It sends nothing, so if there is no such run, the handle's first call throws `NotFound`. */
  run<Output = unknown>(id: string): Run<Output> {
    return new Run(this.#transport, id);
  }

  /** The runs that match every filter, newest first. It fetches a page when the last one is used up. */
  async *runs({ signal, timeoutMs, labels, since, pageSize, ...rest }: RunFilters = {}): AsyncGenerator<RunInfo, void> {
    const label = Object.entries(labels ?? {}).map(([name, value]) => `${name}=${value}`);
    const query: RunQuery = { ...rest, label, since: asText(since), limit: pageSize };
    // An empty list would be left out of the query, which would then match every run.
    if (Object.values(rest).some((wanted) => Array.isArray(wanted) && !wanted.length)) return;
    do {
      const page = await this.#transport.call((api, init) => api.GET("/api/v1/runs", { ...init, params: { query } }), {
        signal,
        timeoutMs,
      });
      yield* page.items;
      query.after = page.next;
    } while (query.after);
  }
}

/** A date becomes its RFC 3339 text, as in any JSON. */
function asText(time: Date | string | undefined): string | undefined {
  return time instanceof Date ? (snapshot<unknown>(time) as string) : time;
}
