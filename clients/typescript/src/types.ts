/** Names for the server's own types. The build generates `schema.ts` from the OpenAPI document. */

import type { components, operations } from "./schema.js";

export type Schemas = components["schemas"];
export type RunInfo = Schemas["RunInfo"];
export type Status = RunInfo["status"];
export type Cancellation = Schemas["Cancellation"];
export type SignalOutcome = Schemas["Signalled"]["outcome"];
export type RunToken = Schemas["RunToken"];
export type Task = Schemas["Task"];
export type RunQuery = NonNullable<operations["list_runs"]["parameters"]["query"]>;

export type RunDetail<Output = unknown> = Omit<Schemas["RunDetail"], "output"> & { output: Output | null };

/** If a node's `attempt` rises, its earlier chunks were cut short, and it is writing anew. */
export type Chunk<Value = unknown> = Omit<Schemas["Chunk"], "value"> & { value: Value };
