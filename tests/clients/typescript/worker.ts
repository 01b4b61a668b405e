import assert from "node:assert/strict";
import { describe, it, type TestContext } from "node:test";
import * as lw from "ledgerwork";
import { aborted, all, api, client, gate, losing, PATIENT, tokens, url } from "./support.js";

/** A worker that is stopped when the case ends. Each case has a step of its own, so that they can run together. */
function start(t: TestContext, steps: lw.ServeOptions["steps"], more: Partial<lw.ServeOptions> = {}) {
  const stop = new AbortController();
  const stopped = lw.serve({ url, token: tokens.worker, steps, signal: stop.signal, onError() {}, ...more });
  t.after(() => (stop.abort(), stopped));
  return () => (stop.abort(), stopped);
}

const effects = async (run: lw.Run) => (await api(`/runs/${run.id}/effects`)).items.map((each: any) => each.state);
const whyOf = async ({ signal }: lw.Context) => (await aborted(signal), (signal.reason as lw.Interrupted).why);

describe("a worker", PATIENT, () => {
  it("stores its chunks, state and result once, although answers are lost", async (t) => {
    const words = Array.from({ length: 1100 }, (_, n) => `word ${n % 3}`);
    const fetch = losing(/chunks|state|complete/);
    let calls = 0;
    async function lossy({ value }: { value: bigint }, ctx: lw.Context) {
      calls++;
      for (const word of words) ctx.stream("words").write(word);
      assert.throws(() => ctx.stream("words").write("x".repeat(70_000)), lw.InvalidValue);
      await assert.rejects(ctx.setState("", 1), lw.InvalidValue);
      ctx.setState("stage", "first");
      ctx.setState("stage", "last");
      ctx.stream("words").write("end");
      return value + 1n;
    }
    start(t, { lossy }, { fetch });
    const run = await client.start("lossy", 2n ** 60n);
    assert.deepEqual(
      (await all(run.stream("words"))).map((chunk) => chunk.value),
      [...words, "end"],
    );
    assert.deepEqual([await run.result(), await run.states(), calls], [2n ** 60n + 1n, { stage: "last" }, 1]);
  });

  it("counts each cost once although answers are lost, and is stopped by the budget", async (t) => {
    const ended = gate();
    const answers: lw.Progressed[] = [];
    let why = "";
    async function costly(_: unknown, ctx: lw.Context) {
      for (const cost of [-1, NaN, Infinity, "1"]) assert.throws(() => ctx.spend(cost as number), lw.InvalidValue);
      ctx.progress("thinking", { turn: 1 });
      while (!ctx.signal.aborted) answers.push(await ctx.spend(0.1));
      why = await whyOf(ctx);
      ended.open();
    }
    start(t, { costly }, { fetch: losing(/progress/) });
    const run = await client.start("costly", null);
    await assert.rejects(run.result(), /budget of cost/);
    await ended;
    assert.deepEqual([answers.length, why], [11, "cancelled"]);
    assert.deepEqual(answers[10], { state: "cancelled", over_budget: true });
    const events = (await api(`/runs/${run.id}/events`)).items;
    const of = (type: string) => events.filter((event: any) => event.type === type);
    assert.deepEqual(of("run.progress")[0].payload, { stage: "thinking", fact: { turn: 1 } });
    assert.deepEqual([of("run.progress").length, of("run.spent").length], [1, 11]);
  });

  it("runs as many steps as it may, claims no more, and finishes them when it stops", async (t) => {
    const [full, release] = [gate(), gate()];
    let begun = 0;
    const stop = start(t, { crowded: () => (++begun === 2 && full.open(), release) }, { concurrency: 2 });
    const runs = await Promise.all([1, 2, 3].map((n) => client.start("crowded", n)));
    await full;
    const stopped = stop();
    release.open();
    assert.deepEqual(await stopped, { unfinished: 0 });
    const statuses = await Promise.all(runs.map(async (run) => (await run.info()).status));
    assert.deepEqual(statuses.sort(), ["queued", "succeeded", "succeeded"]);
  });

  it("says that there was no effect only for Fail and Flake", async (t) => {
    const endings: Record<string, (ctx: lw.Context) => unknown> = {
      fail: () => Promise.reject(new lw.Fail("declined")),
      flake: (ctx) => (ctx.attempt > 1 ? "done" : Promise.reject(new lw.Flake("busy", { retryAfterMs: 0.5 }))),
      error: () => Promise.reject(new Error("reset \ud800")),
      nothing: () => Promise.reject(undefined),
      unprintable: () => Promise.reject(Object.create(null)),
      unstorable: () => NaN,
      misplaced: () => lw.NOT_DONE,
    };
    const calls: string[] = [];
    start(t, { once: ({ value }, ctx) => (calls.push(value), endings[value](ctx)) });
    const outcomes = await Promise.all(
      Object.keys(endings).map(async (name) => {
        const run = await client.start("once", name);
        return `${(await run.wait()).status} ${await effects(run)}`;
      }),
    );
    assert.deepEqual(outcomes, ["failed not_done", "succeeded confirmed", ...Array(5).fill("blocked unknown")]);
    assert.deepEqual(calls.sort(), [...Object.keys(endings), "flake"].sort());
  });

  it("reconciles under the step's key, and takes no silence for NOT_DONE", async (t) => {
    const answers: Record<string, unknown> = { done: "found", undone: lw.NOT_DONE, silent: undefined, no: false };
    const keys = new Map<string, string>();
    const asked: lw.Step<{ value: string }> = {
      run({ value }, ctx) {
        if (keys.has(ctx.idempotency_key) || ctx.attempt > 1) return "again";
        keys.set(ctx.idempotency_key, value);
        throw new Error("reset");
      },
      reconcile: (_, ctx) => answers[keys.get(ctx.idempotency_key)!],
    };
    start(t, { asked });
    const ended = await Promise.all(
      Object.keys(answers).map(async (name) => (await client.start("asked", name)).wait()),
    );
    assert.deepEqual(
      ended.map((run) => run.output ?? run.status),
      ["found", "again", "blocked", "blocked"],
    );
  });

  it("tells a step that is cancelled, reports its receipt and then undoes it", async (t) => {
    const [begun, undone] = [gate(), gate<unknown>()];
    const undoable: lw.Step = {
      run: (_, ctx) => (begun.open(), whyOf(ctx)),
      compensate: ({ value }, receipt) => undone.open([value, receipt]),
    };
    start(t, { undoable }, { leaseMs: 8000 });
    const run = await client.start("undoable", 5);
    await begun;
    await run.cancel({ compensate: true });
    assert.deepEqual(await undone, [5, "cancelled"]);
    assert.deepEqual([(await run.wait()).status, await effects(run)], ["cancelled", ["compensated"]]);
  });

  it("tells a step of its timeout without waiting for the next heartbeat", async (t) => {
    const told = gate<string>();
    start(t, { hasty: async (_, ctx) => told.open(await whyOf(ctx)) }, { leaseMs: 3_600_000 });
    await client.start("hasty", null);
    assert.equal(await told, "timed_out");
  });

  it("tells a step when no heartbeat gets through", async (t) => {
    const cutOff: typeof fetch = (request, init) =>
      (request as Request).url.endsWith("heartbeat") ? Promise.reject(new TypeError("cut")) : fetch(request, init);
    start(t, { isolated: (_, ctx) => whyOf(ctx) }, { fetch: cutOff, leaseMs: 300, concurrency: 1 });
    assert.equal(await (await client.start("isolated", null)).result(), "unreachable");
  });

  it("leaves an effect unknown if its step gives up when the grace is over", async (t) => {
    const begun = gate();
    const slow: lw.Step["run"] = async (_, { signal }) => (
      begun.open(),
      await aborted(signal),
      signal.throwIfAborted()
    );
    const stop = start(t, { slow }, { graceMs: 0 });
    const run = await client.start("slow", null);
    await begun;
    assert.deepEqual([await stop(), await effects(run)], [{ unfinished: 0 }, ["unknown"]]);
  });

  it("waits out an outage, and rejects when it is refused", async () => {
    let outages = 2;
    const down: typeof fetch = async (request, init) =>
      outages-- ? new Response("", { status: 503 }) : fetch(request, init);
    const serving = lw.serve({ url, token: tokens.viewer, steps: { none() {} }, fetch: down, onError() {} });
    await assert.rejects(serving, lw.Forbidden);
  });
});
