/** What a run's token can read: the run's state and streams. */

import { NoAnswer } from "./errors.js";
import { poll } from "./polling.js";
import { follow, type StreamOptions } from "./streams.js";
import type { CallOptions } from "./time.js";
import { Transport, type Connection } from "./transport.js";
import type { Chunk, Schemas } from "./types.js";

/** For a browser. The token is one that your server got from `run.token()`. */
export function readRun(id: string, connection: Connection): RunReader {
  return new RunReader(new Transport(connection), id);
}

export class RunReader {
  constructor(
    protected readonly transport: Transport,
    readonly id: string,
  ) {}

  /** The latest value under this name. It waits until there is one, and throws `NoAnswer` if the run ends first. */
  async state<T = unknown>(name: string, options: CallOptions = {}): Promise<T> {
    const path = { run_id: this.id, name };
    const found = await poll<Schemas["StateValue"]>(
      this.transport,
      {
        ask: (wait) => (api, init) =>
          api.GET("/api/v1/runs/{run_id}/state/{name}", { ...init, params: { path, query: { wait } } }),
        isAnswer: (found) => found.is_set || found.has_ended,
        lack: () => `Run "${this.id}" has yet to set the state "${name}".`,
      },
      options,
    );
    if (!found.is_set) throw new NoAnswer(`Run "${this.id}" has ended, and did not set the state "${name}".`);
    return found.value as T;
  }

  /** All the values that the run has set so far, by name. */
  async states<T extends object = Record<string, unknown>>(options: CallOptions = {}): Promise<Partial<T>> {
    const params = { path: { run_id: this.id } };
    const found = await this.transport.call(
      (api, init) => api.GET("/api/v1/runs/{run_id}/state", { ...init, params }),
      options,
    );
    return found.values as Partial<T>;
  }

  /** The stream's chunks, each once and in order, until the run has ended. It reconnects by itself. */
  stream<T = unknown>(name: string, options: StreamOptions = {}): AsyncGenerator<Chunk<T>, void> {
    return follow<T>(this.transport, { run_id: this.id, name }, options);
  }
}
