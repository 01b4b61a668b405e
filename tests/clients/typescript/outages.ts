import assert from "node:assert/strict";
import { describe, it } from "node:test";
import * as lw from "ledgerwork";
import { aborted, all, client, connect, losing, PATIENT } from "./support.js";

describe("when answers are lost", PATIENT, () => {
  it("a start makes one run, with the input as it was at the call", async () => {
    const [fetch, labels, input] = [losing(/runs$/), { lost: "start" }, { n: 1 }];
    const starting = connect({ fetch }).start("echo", input, { labels });
    input.n = 2;
    const run = await starting;
    assert.deepEqual([await run.result(), fetch.lost.size], [{ n: 1 }, 1]);
    assert.equal((await all(client.runs({ labels }))).length, 1);
  });

  it("each signal and request counts once", async () => {
    const fetch = losing(/signal|request/);
    const run = await connect({ fetch }).signalWithStart(
      "tally",
      { total: 0 },
      { id: "lost", name: "add", payload: 1 },
    );
    assert.equal(await run.signal("add", 10), "duplicate");
    assert.equal(await run.request("add", 100), 111);
    assert.equal(await run.request("add", 0), 111); // the run has ended by the time it is asked again
    assert.equal(fetch.lost.size, 4);
  });

  it("a debounced start and a cancellation are not sent again", async () => {
    const lossy = connect({ fetch: losing(/./) });
    await assert.rejects(lossy.start("echo", 1, { debounce: { key: "lost", period: "1h" } }), lw.OutcomeUnknown);
    await assert.rejects(lossy.run((await client.start("tally", { total: 0 })).id).cancel(), lw.OutcomeUnknown);
  });

  it("the error has the id with which to try again", async () => {
    const error = await connect({ fetch: losing(/./), retryMs: 0 })
      .start("echo", 7)
      .catch((error) => error);
    assert.ok(error instanceof lw.Unavailable && error.id);
    assert.equal(await client.run(error.id).result(), 7);
  });

  it("a token that is refused afterwards does not pass for a start that was refused", async () => {
    const statuses = [502, 401];
    const fetch = async () => new Response("<html>", { status: statuses.shift() });
    await assert.rejects(connect({ fetch }).start("echo", 1), lw.OutcomeUnknown);
  });

  it("a silent server, a faulty one and another site's page each end the call", async () => {
    const silent: typeof fetch = (_, init) => aborted(init!.signal!).then(() => Promise.reject(init!.signal!.reason));
    await assert.rejects(connect({ fetch: silent }).start("echo", 1, { timeoutMs: 20 }), lw.Timeout);
    const faulty = async () =>
      Response.json({ status: 500, code: "internal_server_error", detail: "" }, { status: 500 });
    await assert.rejects(connect({ fetch: faulty, retryMs: Infinity }).start("echo", 1), lw.Unavailable);
    const elsewhere = connect({ fetch: async () => new Response("<html>") }).run("a");
    await assert.rejects(elsewhere.info(), /not JSON/);
    await assert.rejects(all(elsewhere.stream("a")), /no stream/);
  });
});
