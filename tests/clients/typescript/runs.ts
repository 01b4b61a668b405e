import assert from "node:assert/strict";
import { describe, it } from "node:test";
import * as lw from "ledgerwork";
import { all, api, client, connect, PATIENT, tokens } from "./support.js";

describe("runs", PATIENT, () => {
  it("keep ids with slashes and odd characters", async () => {
    const ids = ["a/b/state", "50% ?#&+=", "%2F", "é 🫖", "../up", "{name}$&", "a\\b"];
    const runs = await Promise.all(ids.map((id) => client.start("echo", id, { id })));
    assert.deepEqual(await Promise.all(runs.map((run) => run.result())), ids);
    for (const id of ["..", ".", "", "\ud800"]) await assert.rejects(client.run(id).cancel(), lw.InvalidValue);
  });

  it("keep long integers exactly", async () => {
    const value = {
      big: 2n ** 53n + 1n,
      list: [-(10n ** 30n), 2 ** 53 - 1, 0.1 + 0.2, 1e300],
      text: "9007199254740993",
    };
    const run = await client.start("echo", value);
    assert.deepEqual(await run.result(), value);
    const tally = await client.start("tally", { total: 2 ** 53 - 1 });
    assert.equal(await tally.request("add", 2), 2n ** 53n + 1n);
  });

  it("refuse what JSON would change, and send nothing", async () => {
    const offline = connect({ fetch: () => assert.fail("it was sent"), retryMs: 0 });
    const circle: unknown[] = [];
    circle.push(circle);
    for (const value of [2 ** 53, NaN, -Infinity, new Map([[1, 2]]), new Date(NaN), "\ud800", circle]) {
      await assert.rejects(offline.start("echo", { value }), lw.InvalidValue);
    }
    await assert.rejects(offline.run("a").result({ timeoutMs: NaN }), lw.InvalidValue);
    assert.throws(() => connect({ url: "localhost:8000" }), lw.InvalidValue);
    assert.throws(() => connect({ token: undefined }), lw.InvalidValue);
  });

  it("are found by labels and subject, over pages", async () => {
    const labels = { customer: "a=b,c&d", shop: 7 };
    const ids = [];
    for (const n of [1, 2, 3]) ids.unshift((await client.start("echo", n, { labels, subject: `person-${n}` })).id);
    await client.start("echo", 4, { labels: { shop: 7 } });
    const found = async (filters: lw.RunFilters) => (await all(client.runs(filters))).map((run) => run.id);
    assert.deepEqual(await found({ labels, pageSize: 2, since: new Date(0) }), ids);
    assert.deepEqual(await found({ subject: "person-2" }), [ids[1]]);
    assert.deepEqual(await found({ status: [] }), []);
  });

  it("begin later, or share a debounce", async () => {
    const at = new Date(Date.now() + 3_600_000);
    const later = await client.start("echo", 1, { at });
    assert.equal(Date.parse((await later.info()).wake_at!), at.getTime());
    const debounce = { key: "k", period: "1h" };
    const [first, second] = [await client.start("echo", 1, { debounce }), await client.start("echo", 2, { debounce })];
    assert.deepEqual([second.id, (await first.info()).input], [first.id, 2]);
  });

  it("answer requests and show their state", async () => {
    const run = await client.signalWithStart("tally", { total: 10 }, { id: "tally/1", name: "add", payload: 1 });
    assert.equal(await run.state("sum so/far"), 11);
    assert.equal(await run.request("add", 5), 16);
    assert.deepEqual(await run.states(), { "sum so/far": 16 });
    await run.signal("add", 0);
    assert.equal(await run.result(), 16);
    assert.equal(await run.result({ timeoutMs: 0 }), 16);
    await assert.rejects(run.state("never"), lw.NoAnswer);
    await assert.rejects(run.request("add", 1), lw.Refused);
  });

  it("keep a request that timed out, under the error's key", async () => {
    const run = await client.start("tally", { total: 0 });
    const error = await run.request("other", 1, { timeoutMs: 50 }).catch((error) => error);
    assert.ok(error instanceof lw.Timeout && error.key);
    await assert.rejects(run.request("other", 2, { key: error.key }), lw.IdConflict);
  });

  it("say how they failed", async () => {
    const run = await client.start("broken", null);
    await assert.rejects(run.result(), (e) => e instanceof lw.RunFailed && e.run?.failed_node === "refuse");
    await assert.rejects(run.state("never"), { name: "RunFailed", message: /out_of_stock/ });
  });

  it("that are blocked end `wait`, and not `result`", async () => {
    const run = await client.start("doubtful", null);
    assert.equal((await run.wait()).status, "blocked");
    await assert.rejects(run.result({ timeoutMs: 50 }), lw.Timeout);
  });

  it("can be cancelled, and a wait for one can be aborted", async () => {
    const [run, stop] = [await client.start("tally", { total: 0 }), new AbortController()];
    const waiting = assert.rejects(run.result({ signal: stop.signal }), /enough/);
    await run.info();
    stop.abort(new Error("enough"));
    await waiting;
    assert.equal((await run.cancel()).cancelled, true);
    await assert.rejects(run.result(), lw.RunCancelled);
  });

  it("that were erased have no result", async () => {
    const run = await client.start("echo", "private", { subject: "forget-me" });
    await run.result();
    await api("/erase", { subject: "forget-me" });
    await assert.rejects(run.result(), lw.RunErased);
  });

  it("throw a class for each problem", async () => {
    await assert.rejects(client.run("none").info(), (e) => e instanceof lw.NotFound && e.problem?.code === "not_found");
    await assert.rejects(connect({ token: "lw_no_such" }).start("echo", 1), lw.Unauthorized);
    await assert.rejects(connect({ token: tokens.viewer }).start("echo", 1), lw.Forbidden);
    await assert.rejects(client.start("echo", 1, { at: "soonish" }), lw.InvalidValue);
    await client.start("echo", 1, { id: "taken" });
    await assert.rejects(client.start("echo", 2, { id: "taken" }), lw.IdConflict);
  });
});
