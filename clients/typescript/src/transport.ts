/**
 * Sends requests, and sends them again when no answer comes.
 *
 * A request is repeated unless its caller says `retryMs: 0`, so each caller must make its request safe to repeat.
 */

import createClient, { defaultPathSerializer, type Client as Api } from "openapi-fetch";
import { errorOf, Forbidden, InvalidValue, OutcomeUnknown, Unauthorized, Unavailable } from "./errors.js";
import { parse, stringify } from "./json.js";
import type { paths } from "./schema.js";
import { backoffMs, checkMs, Deadline, pause, type CallOptions } from "./time.js";

// A connection that is silent for this long is taken for dead. A long poll is shorter, and a stream pings sooner.
export const SILENCE_MS = 45_000;
// A 500 is a fault rather than an outage, so waiting is unlikely to cure it.
const MOST_FAULTS = 3;

export interface Connection {
  /** The server's address, with its path if it is mounted under one. In a browser, it may be relative to the page. */
  url: string | URL;
  /** A token, or a function that gets one. The function is called again when the server refuses its last token. */
  token: string | (() => string | Promise<string>);
  /** For how long a call keeps trying while the server is unavailable. The default is 30 seconds. */
  retryMs?: number;
  fetch?: typeof fetch;
}

export interface Terms extends CallOptions {
  retryMs?: number;
  /** Set for a request that changes something, with what its caller needs to repeat it. */
  change?: Pick<OutcomeUnknown, "id" | "key">;
  /** The server has had the same request before. */
  hasAsked?: boolean;
}

/** Its type leaves out `parseAs`, so that openapi-fetch infers the type that the text has once we have parsed it. */
type Init = { headers: Record<string, string>; fetch: (request: Request) => Promise<Response> };
export type Send<T> = (api: Api<paths>, init: Init) => Promise<{ data?: T; error?: unknown; response: Response }>;

export class Transport {
  readonly #api: Api<paths>;
  readonly #connection: Connection;
  readonly #retryMs: number;
  #token?: string;

  constructor(connection: Connection) {
    if (!connection.token) throw new InvalidValue("Give a token. `ledgerwork token create` makes one.");
    this.#connection = connection;
    this.#retryMs = checkMs(connection.retryMs ?? 30_000, "retryMs");
    const baseUrl = baseOf(connection.url);
    // Following a redirect may turn a POST into a GET, whose success would pass for the POST's.
    this.#api = createClient<paths>({ baseUrl, bodySerializer: stringify, pathSerializer, redirect: "manual" });
  }

  /** The response's JSON. */
  call<T>(send: Send<T>, terms: Terms = {}): Promise<T> {
    return this.retrying(terms, async (signal) => {
      const silence = new Deadline({ signal, timeoutMs: SILENCE_MS });
      const text = await this.send(send, "text", silence.signal).finally(() => silence.close());
      try {
        return parse(text as string) as T;
      } catch (cause) {
        throw new OutcomeUnknown("The answer is not JSON. Check the server's URL.", { cause });
      }
    });
  }

  /** Repeats `attempt` for as long as it throws `Unavailable` and the terms allow. */
  async retrying<T>(terms: Terms, attempt: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const deadline = new Deadline(terms);
    let [failures, faults, givesUpAt] = [0, 0, Infinity];
    try {
      for (;;) {
        try {
          deadline.signal.throwIfAborted();
          return await attempt(deadline.signal);
        } catch (error) {
          deadline.signal.throwIfAborted();
          const isShutOut = error instanceof Unauthorized || error instanceof Forbidden;
          if (isShutOut && terms.change && (failures || terms.hasAsked)) {
            throw new OutcomeUnknown("The request was sent, and the token has been refused since.", { cause: error });
          }
          if (!(error instanceof Unavailable)) throw error;
          if (!failures) givesUpAt = performance.now() + (terms.retryMs ?? this.#retryMs);
          if (error.problem?.status === 500) faults++;
          if (performance.now() >= givesUpAt || faults === MOST_FAULTS) throw error;
          await pause(backoffMs(failures++), deadline.signal);
        }
      }
    } catch (error) {
      throw error instanceof OutcomeUnknown ? Object.assign(error, terms.change) : error;
    } finally {
      deadline.close();
    }
  }

  /** One request, or two if the token had to be renewed. It gives the body of a success, and throws otherwise. */
  async send<T>(send: Send<T>, parseAs: "text" | "stream", signal: AbortSignal, isFirst = true): Promise<unknown> {
    const { token: source, fetch = globalThis.fetch } = this.#connection;
    const mayRenew = isFirst && typeof source === "function";
    const token = (this.#token ??= (typeof source === "function" ? await tokenFrom(source, signal) : source).trim());
    let isSent = false;
    const init = {
      parseAs,
      headers: { Authorization: `Bearer ${token}` },
      fetch(request: Request) {
        isSent = true;
        return fetch(request, { signal }); // Node drops a Request's own signal once the Request is collected
      },
    };
    const { data, error, response } = await send(this.#api, init).catch((cause: unknown) => {
      if (isSent) throw new Unavailable(`The server did not answer: ${cause}`, { cause });
      // The cause is left out, since it may quote the token.
      throw cause instanceof InvalidValue
        ? cause
        : new InvalidValue("The token, a name or a filter is not valid text.");
    });
    if (response.ok) return data;
    if (response.status === 401 && this.#token === token) this.#token = undefined;
    if (response.status === 401 && mayRenew) return this.send(send, parseAs, signal, false);
    throw errorOf(response.status, error);
  }
}

/** The function is likely to ask a server of its own, so its failure counts as an outage. */
function tokenFrom(source: () => string | Promise<string>, signal: AbortSignal): Promise<string> {
  return new Promise<string>((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    Promise.resolve(source()).then(resolve, reject);
  }).catch((cause: unknown) => {
    throw new Unavailable(`The token function failed: ${cause}`, { cause });
  });
}

function baseOf(given: string | URL): string {
  let url: URL | undefined;
  try {
    url = new URL(given, globalThis.location?.href);
  } catch {}
  if (given === undefined || !url || !/^https?:$/.test(url.protocol) || url.search || url.username) {
    throw new InvalidValue('Give the url as a scheme, a host and any path, such as "https://shop.example/ledgerwork".');
  }
  return url.origin + url.pathname.replace(/(\/api\/v1)?\/*$/, "");
}

/** `fetch` removes `.` and `..` from a path however they are encoded, and would then call another route. */
function pathSerializer(path: string, segments: Record<string, unknown>): string {
  for (const [name, value] of Object.entries(segments)) {
    if (typeof value !== "string" || /^\.{0,2}$/.test(value)) {
      throw new InvalidValue(`${JSON.stringify(value)} cannot be used as the ${name} in a URL.`);
    }
  }
  return defaultPathSerializer(path, segments);
}

/** For a run or a signal that has none. Ids that ascend keep the writes to the server's indexes on a few pages. */
export function newId(): string {
  const random = crypto.getRandomValues(new BigUint64Array(1))[0]!;
  return Date.now().toString(36).padStart(9, "0") + random.toString(36).padStart(13, "0");
}
