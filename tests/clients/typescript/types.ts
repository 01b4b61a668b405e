import { NOT_DONE, readRun, type Status, type Step } from "ledgerwork";
import { client } from "./support.js";

const run = await client.start("tally", { total: 1 }, { labels: { customer: 42 }, at: new Date() });
const total: number = await run.result();
const status: Status = (await run.wait()).status;
const outcome: "delivered" | "kept" | "duplicate" | "late" = await run.signal("add", 1);
// @ts-expect-error: the output is a number
const text: string = await run.result();
// @ts-expect-error: there is no such workflow
await client.start("taly", { total: 1 });
// @ts-expect-error: the input has another type
await client.start("tally", { total: "1" });
// @ts-expect-error: the server has no such field
await client.start("echo", 1, { lables: {} });
// @ts-expect-error: a debounce needs its period
await client.start("echo", 1, { debounce: { key: "k" } });
// @ts-expect-error: it needs an id
await client.signalWithStart("tally", { total: 0 }, { name: "add" });
// @ts-expect-error: there is no such status
if (status === "done") throw new Error();
// @ts-expect-error: a run that was found by its id has an unknown output
const found: number = await client.run("id").result();

const reader = readRun("id", { url: "/jobs", token: "lwr_" });
// @ts-expect-error: a run's token only reads
await reader.cancel();
for await (const chunk of reader.stream<string>("words")) {
  const position: number = chunk.position;
  // @ts-expect-error: the chunks are text
  const value: number = chunk.value;
}

const charge: Step<{ cents: number }, { id: string }> = {
  // @ts-expect-error: only a reconciler can say this
  run: () => NOT_DONE,
  // @ts-expect-error: false is not an answer
  reconcile: () => false,
  compensate: ({ cents }, receipt, ctx) => [cents.toFixed(), receipt.id.trim(), ctx.idempotency_key.trim()],
};
