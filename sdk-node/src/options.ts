/** A misspelt option is an error. Ignored, `idempotency_key` would let a write run twice. */

import { isObject } from "./json.js";

export function checkOptions(options: unknown, known: readonly string[]): void {
  const takes = `The options are ${known.join(", ")}.`;
  if (!isObject(options)) throw new TypeError(`Pass the options as an object. ${takes}`);
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new TypeError(`There is no option \`${unknown}\`. ${takes}`);
}

export function checkSeconds(name: string, value: unknown): void {
  if (value != null && (typeof value !== "number" || Number.isNaN(value))) {
    throw new TypeError(`${name} must be a number of seconds.`);
  }
}
