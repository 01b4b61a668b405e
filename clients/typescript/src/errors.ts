/** A class for each remedy. Those that the server reports are made from its RFC 9457 problems. */

import type { Schemas } from "./types.js";

export class LedgerworkError extends Error {
  override name = "LedgerworkError";
  /** The server's problem document, if the error is its answer. */
  problem?: Schemas["Problem"];
}

/** The token is missing, unknown, expired or revoked. */
export class Unauthorized extends LedgerworkError {
  override name = "Unauthorized";
}

/** The token lacks the role or the queue. */
export class Forbidden extends LedgerworkError {
  override name = "Forbidden";
}

export class NotFound extends LedgerworkError {
  override name = "NotFound";
}

/** An argument is wrong or too large. The message names it. */
export class InvalidValue extends LedgerworkError {
  override name = "InvalidValue";
}

/** The state of the run does not allow the call. */
export class Refused extends LedgerworkError {
  override name = "Refused";
}

/** The id or key has been used with another value. */
export class IdConflict extends Refused {
  override name = "IdConflict";
}

export class RunErased extends Refused {
  override name = "RunErased";
}

export class RunFailed extends LedgerworkError {
  override name = "RunFailed";
  /** The run, with its `failed_node` and `error`. `result` and `state` give it. */
  run?: Schemas["RunDetail"];
}

export class RunCancelled extends RunFailed {
  override name = "RunCancelled";
}

/** The run has not failed, but it is set aside until a person has looked at it. */
export class RunQuarantined extends LedgerworkError {
  override name = "RunQuarantined";
}

/** The run has ended without the reply or the state that was asked for. */
export class NoAnswer extends LedgerworkError {
  override name = "NoAnswer";
}

/** The call ended without an answer. A change that it asked for may or may not have been made. */
export class OutcomeUnknown extends LedgerworkError {
  override name = "OutcomeUnknown";
  /** The run's id and the signal's key, where the call had them. Pass them to repeat the call safely. */
  id?: string;
  key?: string;
}

export class Unavailable extends OutcomeUnknown {
  override name = "Unavailable";
}

export class Timeout extends OutcomeUnknown {
  override name = "Timeout";
}

const BY_CODE = new Map([
  ["id_conflict", IdConflict],
  ["run_erased", RunErased],
  ["run_failed", RunFailed],
  ["run_cancelled", RunCancelled],
  ["broken_stream", RunQuarantined],
  ["no_answer", NoAnswer],
]);
const BY_STATUS: Record<number, typeof LedgerworkError> = {
  400: InvalidValue,
  401: Unauthorized,
  403: Forbidden,
  404: NotFound,
  408: Unavailable,
  409: Refused,
  413: InvalidValue,
  422: InvalidValue,
  429: Unavailable,
};

/** The error for a response that is no success. Its body may be a proxy's, and so no problem document. */
export function errorOf(status: number, body: unknown): LedgerworkError {
  const given = body as Schemas["Problem"] | undefined;
  const problem = typeof given?.code === "string" && typeof given.detail === "string" ? given : undefined;
  const Kind = status >= 500 ? Unavailable : (BY_CODE.get(problem?.code ?? "") ?? BY_STATUS[status] ?? LedgerworkError);
  const message = problem?.detail ?? `The answer had the status ${status}, and was not Ledgerwork's. Check the URL.`;
  return Object.assign(new Kind(message), { problem });
}
