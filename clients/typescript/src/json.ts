/** JSON that keeps values exactly, or refuses them. An integer that a `number` cannot hold is a `bigint`. */

import * as lossless from "lossless-json";
import { InvalidValue } from "./errors.js";

// An unsafe integer has at least 16 digits. Text without such a run goes to the built-in parser, which is faster.
const MANY_DIGITS = /\d{16}/;
const LONE_SURROGATE = /\p{Surrogate}/u;
// From here on, JavaScript writes a number with an exponent, so the server takes it for the float that it is.
const WRITTEN_AS_FLOAT = 1e21;

export function parse(text: string): unknown {
  return MANY_DIGITS.test(text) ? lossless.parse(text, null, readNumber) : JSON.parse(text);
}

function readNumber(text: string): number | bigint {
  return lossless.isInteger(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);
}

export function stringify(value: unknown): string {
  try {
    return lossless.stringify(value, checked) ?? "null";
  } catch (cause) {
    throw cause instanceof InvalidValue ? cause : new InvalidValue(`The value is not JSON: ${cause}`, { cause });
  }
}

/** A checked copy, so that a request which is sent again is the same even if the caller has changed the value. */
export function snapshot<T>(value: T): T {
  return parse(stringify(value)) as T;
}

function checked(key: string, value: unknown): unknown {
  const problem = problemWith(value);
  if (problem) throw new InvalidValue(`${key ? `The value of ${JSON.stringify(key)}` : "The value"} ${problem}`);
  return value;
}

function problemWith(value: unknown): string | undefined {
  if (typeof value === "number") {
    if (!Number.isFinite(value)) return `is ${value}, which JSON cannot hold.`;
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < WRITTEN_AS_FLOAT) {
      return `is ${value}, which may have been rounded already. Pass a bigint or a string.`;
    }
  }
  if (typeof value === "string" && LONE_SURROGATE.test(value)) return "holds half of a surrogate pair.";
  if (value instanceof Date && Number.isNaN(value.getTime())) return "is an invalid date.";
  for (const kind of [Map, Set, Promise, ArrayBuffer]) {
    if (value instanceof kind) return `is a ${kind.name}, whose contents JSON would drop.`;
  }
  return undefined;
}
