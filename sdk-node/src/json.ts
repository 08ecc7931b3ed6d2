/** JSON with exact integers, where `JSON.parse` would turn one order's id into another's. */

import { randomUUID } from "node:crypto";

// Integers cross the built-in functions as strings that begin with this.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");

export function isObject(value: unknown): value is Record<string, any> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** As `JSON.parse`, but an integer that a number cannot hold is a bigint. */
export function parse(text: string): unknown {
  const rounded = JSON.parse(text);
  if (!/\d{16}/.test(text)) return rounded;
  let quoted = false;
  const marked = text.replace(/\\.|"|-?\d[\d.eE+-]{15,}/g, (token) => {
    if (token === '"') quoted = !quoted;
    const large = !quoted && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return large ? `"${MARK}${token}"` : token;
  });
  if (marked.length === text.length) return rounded;
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

/** As `JSON.stringify`, which throws at a bigint. This writes its digits. */
export function stringify(value: unknown): string {
  return write(value, (_, each) => each);
}

/** Throws where `JSON.stringify` would quietly send something else, such as null for NaN. */
export function encodeRequest(request: unknown): Buffer {
  return Buffer.from(write(request, faithful));
}

function write(value: unknown, convert: (key: string, value: unknown, raw: unknown) => unknown): string {
  const text = JSON.stringify(value, function (this: Record<string, unknown>, key, each) {
    // Read from the holder, as many programs give BigInt a `toJSON`.
    const raw = this[key];
    return typeof raw === "bigint" ? `${MARK}${raw}` : convert(key, each, raw);
  });
  return text?.replace(MARKED, "$1");
}

function faithful(key: string, value: unknown, raw: unknown): unknown {
  const refuse = (problem: string) => new TypeError(`\`${key}\` ${problem}.`);
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw refuse(`is ${value}, which JSON cannot hold`);
    // From 1e21 up a number is written with an exponent, and claims no exactness.
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 1e21) {
      throw refuse("is an integer so large that it may have been rounded. Pass it as a string or a bigint");
    }
  }
  if (raw instanceof Date && value === null) throw refuse("is an invalid date");
  if (value instanceof Promise) throw refuse("is a promise. Await it first");
  if (value instanceof Map) return Object.fromEntries(value);
  return value instanceof Set ? [...value] : value;
}
