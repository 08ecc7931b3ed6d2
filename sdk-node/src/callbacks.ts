/** Checking that a callback came from the gateway, by Standard Webhooks `v1`. */

import { createHmac, timingSafeEqual } from "node:crypto";
import { types } from "node:util";

import { InvalidCallback } from "./errors.js";
import { parse } from "./json.js";
import { asTask, type Task } from "./replies.js";

const MAX_SKEW = 300;

type AnyHeaders = Record<string, string | string[] | undefined> | Iterable<[string, string]>;

/**
 * The task in a callback, given the request's raw body and its headers. Throws `InvalidCallback`.
 *
 * A callback can arrive more than once, always with the same `webhook-id` header.
 */
export function verifyCallback<Data = any>(
  body: string | Uint8Array | ArrayBuffer,
  headers: AnyHeaders,
  webhookSecret: string | undefined,
): Task<Data> {
  const raw = types.isArrayBuffer(body) ? new Uint8Array(body) : body;
  if (typeof raw !== "string" && !types.isUint8Array(raw)) {
    throw new InvalidCallback("The signature covers the exact bytes. Pass the raw body, not parsed JSON.");
  }
  const bytes = Buffer.from(raw);
  const key = keyOf(webhookSecret);
  const [id, timestamp, signatures] = ["id", "timestamp", "signature"].map((name) =>
    header(headers, `webhook-${name}`),
  );
  if (!/^\d+$/.test(timestamp!) || Math.abs(Date.now() / 1000 - Number(timestamp)) > MAX_SKEW) {
    throw unproven("its timestamp is not within five minutes of now");
  }
  const digest = createHmac("sha256", key).update(`${id}.${timestamp}.`).update(bytes).digest("base64");
  const expected = Buffer.from(`v1,${digest}`);
  const offered = signatures!.split(" ").map((each) => Buffer.from(each));
  if (!offered.some((each) => each.length === expected.length && timingSafeEqual(each, expected))) {
    throw unproven("no signature matches");
  }
  const notATask = "The body is signed, but is not a task.";
  let task;
  try {
    task = asTask(parse(bytes.toString()));
  } catch (cause) {
    throw new InvalidCallback(notATask, { cause });
  }
  if (!task) throw new InvalidCallback(notATask);
  return task;
}

function keyOf(secret: string | undefined): Buffer {
  const encoded = (secret ?? "").trim().replace(/^whsec_/, "");
  // Buffer skips what is not base64, and could end with an empty key, which anyone can sign with.
  if (!/^[A-Za-z0-9+/]{2,}={0,2}$/.test(encoded)) {
    throw new InvalidCallback("webhookSecret is unusable. Pass the app's, which starts with whsec_.");
  }
  return Buffer.from(encoded, "base64");
}

function header(headers: AnyHeaders, wanted: string): string {
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  const value = entries.find(([name]) => name.toLowerCase() === wanted)?.[1];
  if (!value) throw unproven(`it has no ${wanted} header`);
  return [value].flat().join(" ");
}

function unproven(cause: string): InvalidCallback {
  return new InvalidCallback(
    `The callback is not proven to be the gateway's (${cause}). If it is, check webhookSecret, ` +
      "this machine's clock, and that the body is unchanged.",
  );
}
