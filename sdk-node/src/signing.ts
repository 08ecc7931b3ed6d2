/** Request signatures, as the gateway checks them. */

import { createHmac } from "node:crypto";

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

export function signature(appSecret: string, request: Signed): string {
  const { appId, timestamp, nonce, method, target, idempotencyKey, body } = request;
  const head = ["v1", appId, timestamp, nonce, method, target, idempotencyKey, ""].join("\n");
  return createHmac("sha256", appSecret).update(head).update(body).digest("base64");
}
