/** Request signatures, as the gateway checks them. */

import { createHmac, createPrivateKey, KeyObject, sign } from "node:crypto";
import { readFileSync } from "node:fs";

export interface Signed {
  appId: string;
  timestamp: string;
  nonce: string;
  method: string;
  /** The raw path and query. */
  target: string;
  /** That header's value, or empty. */
  idempotencyKey: string;
  body: Uint8Array | string;
}

/** `key` is the app's secret, or its Ed25519 private key. */
export function signature(key: string | KeyObject, request: Signed): string {
  const { appId, timestamp, nonce, method, target, idempotencyKey, body } = request;
  const head = ["v1", appId, timestamp, nonce, method, target, idempotencyKey, ""].join("\n");
  if (typeof key === "string") return createHmac("sha256", key).update(head).update(body).digest("base64");
  return sign(null, Buffer.concat([Buffer.from(head), Buffer.from(body)]), key).toString("base64");
}

/** From PEM, or the path of a file that holds it. No error quotes it. */
export function loadPrivateKey(given: string | Uint8Array | KeyObject): KeyObject {
  const key = given instanceof KeyObject ? given : parsed(pemOf(Buffer.from(given).toString().trim()));
  if (key?.type !== "private" || key.asymmetricKeyType !== "ed25519") {
    throw new TypeError(
      "privateKey must be Ed25519, in PEM, with no passphrase. " +
        "Make one with `openssl genpkey -algorithm ed25519`.",
    );
  }
  return key;
}

function pemOf(text: string): string {
  // An env file has no line breaks, so people write them as `\n`.
  if (text.includes("-----BEGIN")) return text.replaceAll("\\n", "\n");
  try {
    return readFileSync(text, "utf8").trim();
  } catch {
    throw new TypeError("privateKey is neither PEM text nor the path of a file that can be read.");
  }
}

function parsed(pem: string): KeyObject | undefined {
  try {
    return createPrivateKey(pem);
  } catch {
    return undefined;
  }
}
