/** JSON with exact numbers, where `JSON.parse` would round an amount, or turn one order's id into another's. */

import { randomUUID } from "node:crypto";

// Long numbers cross the built-in functions as strings that begin with this.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?[\\d.eE+-]+)"`, "g");
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const INTEGER = /^-?\d+$/;

/** A number with more digits than a `number` holds. It prints, and is sent, with all of them. */
export class ExactNumber extends Number {
  readonly digits: string;

  constructor(digits: string) {
    super(digits);
    if (typeof digits !== "string" || !NUMBER.test(digits) || !Number.isFinite(this.valueOf())) {
      throw new TypeError('An ExactNumber takes the digits of a JSON number as a string, such as "1.25".');
    }
    this.digits = digits;
  }

  override toString(): string {
    return this.digits;
  }

  /** Before Node.js 21, `JSON.stringify` can keep the digits only in a string. */
  toJSON(): unknown {
    return (JSON as { rawJSON?(text: string): unknown }).rawJSON?.(this.digits) ?? this.digits;
  }
}

export function isLong(value: unknown): value is bigint | ExactNumber {
  return typeof value === "bigint" || value instanceof ExactNumber;
}

export function isObject(value: unknown): value is Record<string, any> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** As `JSON.parse`, but an integer that a number cannot hold is a bigint, and a fraction an `ExactNumber`. */
export function parse(text: string): unknown {
  const rounded = JSON.parse(text);
  if (!/[\d.]{16}|\d[eE]-\d{3}/.test(text)) return rounded;
  let quoted = false;
  const marked = text.replace(/\\.|"|-?\d[\d.eE+-]{5,}/g, (token) => {
    if (token === '"') quoted = !quoted;
    return !quoted && token !== '"' && isRounded(token) ? `"${MARK}${token}"` : token;
  });
  if (marked.length === text.length) return rounded;
  return JSON.parse(marked, (_, value) => {
    if (typeof value !== "string" || !value.startsWith(MARK)) return value;
    const digits = value.slice(MARK.length);
    return INTEGER.test(digits) ? BigInt(digits) : new ExactNumber(digits);
  });
}

function isRounded(token: string): boolean {
  const nearest = Number(token);
  if (INTEGER.test(token)) return !Number.isSafeInteger(nearest);
  return Number.isFinite(nearest) && significant(token) !== significant(String(nearest));
}

function significant(number: string): string {
  return number.replace(/[eE].*|[-.]/g, "").replace(/^0+|0+$/g, "");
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
    return isLong(raw) ? `${MARK}${raw}` : convert(key, each, raw);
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
