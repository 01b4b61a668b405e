import { Client, type Connection } from "ledgerwork";

export type Workflows = {
  tally: { input: { total: number }; output: number };
  talk: { input: { words: unknown[] }; output: null };
} & Record<"echo" | "broken" | "doubtful" | Remote, { input: unknown; output: unknown }>;
type Remote = "lossy" | "costly" | "crowded" | "isolated" | "hasty" | "once" | "slow" | "undoable" | "asked";

type Server = { url: string; tokens: Record<"admin" | "viewer" | "worker", string> };
export const { url, tokens }: Server = JSON.parse(process.env.LEDGERWORK_TEST_SERVER!);

export const connect = (more: Partial<Connection> = {}) => new Client<Workflows>({ url, token: tokens.admin, ...more });
export const client = connect();
/** It ends a case that hangs, and measures nothing. */
export const PATIENT = { timeout: 60_000, concurrency: true };

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found: T[] = [];
  for await (const item of items) found.push(item);
  return found;
}

export function gate<T = void>(): Promise<T> & { open(value: T): void } {
  let open!: (value: T) => void;
  return Object.assign(new Promise<T>((resolve) => (open = resolve)), { open });
}

export const aborted = (signal: AbortSignal) =>
  new Promise<void>((resolve) => (signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve())));

/** A `fetch` that loses the first answer to each matching request, after the server has acted on it. */
export function losing(paths: RegExp): typeof fetch & { lost: Set<string> } {
  const lost = new Set<string>();
  const lossy: typeof fetch = async (given, init) => {
    const request = given as Request;
    const name = `${request.url} ${(await request.clone().text()).replace(/"wait":[\d.]+/, "")}`;
    const response = await fetch(request, init);
    if (!paths.test(request.url) || lost.has(name)) return response;
    lost.add(name);
    await response.text();
    throw new TypeError("fetch failed");
  };
  return Object.assign(lossy, { lost });
}

/** For the routes that the client does not have. */
export async function api(path: string, body?: object): Promise<any> {
  const headers = { Authorization: `Bearer ${tokens.admin}`, "Content-Type": "application/json" };
  const response = await fetch(`${url}api/v1${path}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
