import assert from "node:assert/strict";
import { describe, it } from "node:test";
import * as lw from "ledgerwork";
import { all, client, PATIENT, url } from "./support.js";

/** A `fetch` whose every response breaks off after so many bytes. */
function cutting(mostBytes: number): typeof fetch {
  return async (request, init) => {
    const response = await fetch(request, init);
    let left = mostBytes;
    const cut = new TransformStream<Uint8Array, Uint8Array>({
      transform(bytes, controller) {
        for (const byte of bytes.subarray(0, left)) controller.enqueue(Uint8Array.of(byte));
        if ((left -= bytes.length) <= 0) controller.terminate();
      },
    });
    return new Response(response.body!.pipeThrough(cut), response);
  };
}

describe("a stream", PATIENT, () => {
  it("gives each chunk once, although its connections break in the middle of chunks", async () => {
    const words = ["same", "same", "two\n\nlines", 2n ** 64n, null, ...Array.from({ length: 10 }, (_, n) => `🫖${n}`)];
    const run = await client.start("talk", { words }, { id: "talk/1" });
    const reader = lw.readRun(run.id, { url, token: (await run.token()).token, fetch: cutting(400) });
    const chunks = [];
    for await (const chunk of reader.stream("a/b")) {
      if (chunks.push(chunk) === words.length) await run.signal("more", ["last"]);
    }
    assert.deepEqual(
      chunks.map((chunk) => chunk.value),
      [...words, "last"],
    );
    assert.deepEqual(await all(run.stream("a/b", { after: chunks[12].position })), chunks.slice(13));
  });

  it("goes on with a new token when the old one expires", async () => {
    const run = await client.start("talk", { words: ["first"] });
    let made = 0;
    const token = async () => {
      if (++made === 2) await run.signal("more", ["second"]);
      return (await run.token({ expires: made === 1 ? "1s" : "1m" })).token;
    };
    const chunks = await all(lw.readRun(run.id, { url, token }).stream("a/b"));
    assert.deepEqual([chunks.map((chunk) => chunk.value), made], [["first", "second"], 2]);
  });

  it("ends at a timeout, an abort or a break, and closes its connection", async () => {
    const run = await client.start("talk", { words: [1, 2] });
    const signals: AbortSignal[] = [];
    const watching: typeof fetch = (request, init) => (signals.push(init!.signal!), fetch(request, init));
    const reader = lw.readRun(run.id, { url, token: (await run.token()).token, fetch: watching });
    for await (const _ of reader.stream("a/b")) break;
    await assert.rejects(all(reader.stream("quiet", { timeoutMs: 100 })), lw.Timeout);
    const stop = new AbortController();
    const chunks = reader.stream("a/b", { signal: stop.signal });
    await chunks.next();
    stop.abort(new Error("enough"));
    await assert.rejects(chunks.next(), /enough/);
    assert.ok(signals.every((signal) => signal.aborted));
  });

  it("and the state are read with their own run's token only", async () => {
    const run = await client.signalWithStart("tally", { total: 1 }, { id: "read", name: "add", payload: 0 });
    const { token } = await run.token();
    const reader = lw.readRun(run.id, { url, token });
    assert.deepEqual([await reader.state("sum so/far"), await reader.states()], [1, { "sum so/far": 1 }]);
    await assert.rejects(reader.state("never"), lw.NoAnswer);
    await assert.rejects(all(lw.readRun("other", { url, token }).stream("a/b")), lw.Unauthorized);
  });
});
