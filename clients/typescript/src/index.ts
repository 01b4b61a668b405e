export { Client } from "./client.js";
export type { RunFilters, SignalWithStartOptions, StartOptions, Workflow } from "./client.js";
export {
  Forbidden,
  IdConflict,
  InvalidValue,
  LedgerworkError,
  NoAnswer,
  NotFound,
  OutcomeUnknown,
  Refused,
  RunCancelled,
  RunErased,
  RunFailed,
  RunQuarantined,
  Timeout,
  Unauthorized,
  Unavailable,
} from "./errors.js";
export { readRun, type RunReader } from "./reader.js";
export type { Run, SignalOptions } from "./run.js";
export type { components, operations, paths } from "./schema.js";
export type { StreamOptions } from "./streams.js";
export type { CallOptions } from "./time.js";
export type { Connection } from "./transport.js";
export type { Cancellation, Chunk, RunDetail, RunInfo, RunToken, SignalOutcome, Status, Task } from "./types.js";
export { serve, type ServeOptions } from "./worker/serve.js";
export { Fail, Flake, Interrupted, NOT_DONE } from "./worker/steps.js";
export type { Context, Progressed, Step, StreamWriter } from "./worker/steps.js";
