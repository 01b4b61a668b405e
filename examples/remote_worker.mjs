// A remote worker for examples/remote.py. It needs Node 18 or later, and no packages.
//
//   LEDGERWORK_TOKEN=... node examples/remote_worker.mjs http://127.0.0.1:8000

import { setTimeout as sleep } from "node:timers/promises";

const server = process.argv[2] ?? "http://127.0.0.1:8000";

// A verdict: the step is not retried, and it had no effect.
class Fail extends Error {}

// Stands for a mail provider, which can be asked what it has sent under a key.
const sent = new Map();

const steps = {
  slugify: {
    run({ inputs }) {
      const slug = inputs.title.toLowerCase().match(/[\p{L}\p{N}]+/gu)?.join("-");
      if (!slug) throw new Fail("empty_title");
      return { output: slug };
    },
  },
  announce: {
    run({ inputs, idempotency_key }) {
      sent.set(idempotency_key, { url: `/posts/${inputs.slug}` });
      return { output: sent.get(idempotency_key) };
    },
    // Asked after a crash, in place of sending again.
    reconcile({ idempotency_key }) {
      return sent.has(idempotency_key) ? { output: sent.get(idempotency_key) } : { not_done: true };
    },
  },
};

// No call does harm if it is repeated, so an outage only delays it.
async function call(verb, body) {
  const request = {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.LEDGERWORK_TOKEN}`, "content-type": "application/json" },
    body: JSON.stringify(body),
  };
  for (;;) {
    const answer = await fetch(`${server}/api/v1/worker/${verb}`, request).catch(() => null);
    const text = await answer?.text().catch(() => null);
    if (text && answer.ok) return JSON.parse(text);
    if (text && answer.status < 500) throw new Error(`${verb}: ${answer.status} ${text}`);
    console.error(`${verb}: ${server} is not available. Trying again.`);
    await sleep(1000);
  }
}

async function perform(task) {
  const { lease } = task;
  // A slow step may watch this signal, and throw if it stops early.
  const unwanted = new AbortController();
  const beat = async () => (await call("heartbeat", { lease })).state === "held" || unwanted.abort();
  const beating = setInterval(() => beat().catch(console.error), task.lease_ms / 4);
  let report;
  try {
    report = ["complete", await steps[task.step][task.kind](task, unwanted.signal)];
  } catch (error) {
    const verdict = error instanceof Fail ? { reason: error.message } : null;
    report = ["fail", { type: error.name, message: error.message, traceback: error.stack, verdict }];
  }
  const [verb, fields] = report;
  // If the report is refused, as one that is too large is, a plain failure says that the effect may have happened.
  const { recorded } = await call(verb, { lease, ...fields })
    .catch((refusal) => call("fail", { lease, message: refusal.message }))
    .finally(() => clearInterval(beating));
  console.log(`${task.run_id} ${task.node} ${task.kind}: ${verb}, recorded ${recorded}`);
}

for (;;) {
  const { tasks } = await call("claim", { steps: Object.keys(steps), wait: 20 });
  for (const task of tasks) await perform(task);
}
