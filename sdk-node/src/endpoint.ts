/** Where a client's gateway is, and how a request to it proves its app. */

import { type KeyObject, randomBytes } from "node:crypto";
import type { Agent } from "node:http";

import { type Answer, describe } from "./answers.js";
import { GatewayUnreachable } from "./errors.js";
import { checkOptions } from "./options.js";
import { loadPrivateKey, signature } from "./signing.js";
import { Broken, newAgent, open, type Opened, readText } from "./transport.js";

const VERSION = "0.2.0";

export interface ClientOptions {
  /** Such as `http://127.0.0.1:8080`. Default: AGENT_REACH_URL. */
  gatewayUrl?: string | undefined;
  /** Default: AGENT_REACH_APP_ID. */
  appId?: string | undefined;
  /** Signs each request, and never travels. Default: AGENT_REACH_APP_SECRET. */
  appSecret?: string | undefined;
  /** In place of `appSecret`: an Ed25519 key, its PEM or its path. Default: AGENT_REACH_PRIVATE_KEY. */
  privateKey?: string | Uint8Array | KeyObject | undefined;
  /** In place of `appId` and `appSecret`. It travels with each request. */
  apiKey?: string | undefined;
  /** The app's tenant. The gateway refuses any other. */
  defaultTenant: string;
  /** Further tries after a failed connection or a lost reply. Default: 2. */
  maxRetries?: number | undefined;
  /** For a proxy, a private certificate authority or a client certificate. */
  agent?: Agent | undefined;
}

const OPTIONS = [
  "gatewayUrl",
  "appId",
  "appSecret",
  "privateKey",
  "apiKey",
  "defaultTenant",
  "maxRetries",
  "agent",
];

export interface Request {
  method: "GET" | "POST";
  /** Already encoded, and as the gateway sees it: without the prefix that a proxy in between takes off. */
  target: string;
  patience: number;
  body?: Buffer;
  /** In place of `body`, anew for each try. It is signed by way of its hash in `target`. */
  upload?: () => AsyncIterable<Uint8Array>;
  headers?: Record<string, string>;
  signal?: AbortSignal | undefined;
}

/** A person's access token, or a function that gives a fresh one. */
export type UserToken = string | (() => string | Promise<string>);

/** Proven by their token, or vouched for by the app. */
export type User = { token: UserToken; userId?: undefined } | { userId: string; token?: undefined };

type Proof = (request: Request) => Record<string, string>;

export class Endpoint {
  readonly tries: number;
  readonly #url: URL;
  readonly #tenant: string;
  readonly #prove: Proof;
  readonly #agent: Agent;
  readonly #ownsAgent: boolean;

  /** From another endpoint, it shares that one's connections. */
  constructor(
    options: ClientOptions | Endpoint,
    readonly user?: User,
    readonly sessionId?: string,
  ) {
    if (options instanceof Endpoint) {
      this.tries = options.tries;
      this.#url = options.#url;
      this.#tenant = options.#tenant;
      this.#prove = options.#prove;
      this.#agent = options.#agent;
      this.#ownsAgent = false;
      return;
    }
    checkOptions(options, OPTIONS);
    const { defaultTenant, maxRetries = 2, agent } = options;
    if (!defaultTenant)
      throw new TypeError("defaultTenant is empty. Name the tenant that the app belongs to.");
    if (!Number.isInteger(maxRetries) || maxRetries < 0) {
      throw new TypeError("maxRetries must be a whole number, 0 or more.");
    }
    this.tries = maxRetries + 1;
    this.#url = parseUrl(setting(options.gatewayUrl, "gatewayUrl", "AGENT_REACH_URL"));
    this.#tenant = encodeURIComponent(defaultTenant);
    // A key that is named but undefined must not turn into the identity of the environment's app.
    const signs = options.appId || options.appSecret || options.privateKey;
    const byKey = options.apiKey != null || ("apiKey" in options && !signs);
    this.#prove = byKey ? bearer(options) : signer(options);
    this.#agent = agent ?? newAgent(this.#url);
    this.#ownsAgent = !agent;
  }

  /** Sends the request once, under a nonce of its own. */
  async open(request: Request): Promise<Opened | Broken> {
    // A call names its user in its body.
    if (this.user && request.target !== "/v1/invoke") request = await asUser(request, this.user);
    const { method, target, body, patience, signal } = request;
    const headers = {
      "User-Agent": `agent-reach-node/${VERSION}`,
      "X-Reach-Tenant": this.#tenant,
      ...(body && { "Content-Type": "application/json" }),
      ...(this.sessionId && { "X-Reach-Session": encodeURIComponent(this.sessionId) }),
      ...this.#prove(request),
      ...request.headers,
    };
    const path = this.#url.pathname.replace(/\/+$/, "") + target;
    return open(
      this.#url,
      { method, path, headers, signal, agent: this.#agent },
      request.upload?.() ?? body,
      patience,
    );
  }

  async ask(request: Request): Promise<Answer> {
    return whole(await this.open(request));
  }

  unreachable(answer: Answer, outcome: string): GatewayUnreachable {
    // Not the whole URL, which may hold a proxy's password.
    const address = this.#url.origin + this.#url.pathname;
    return new GatewayUnreachable(
      `No gateway answered at ${address} (${describe(answer)}). ${outcome} ` +
        "Check gatewayUrl, and that `agent-reach serve` is running.",
      answer instanceof Broken ? { cause: answer.cause } : {},
    );
  }

  close(): void {
    if (this.#ownsAgent) this.#agent.destroy();
  }
}

export async function whole(opened: Opened | Broken): Promise<Answer> {
  if (opened instanceof Broken) return opened;
  const text = await readText(opened);
  return text instanceof Broken ? text : { status: opened.status, text };
}

export async function tokenFrom(source: UserToken): Promise<string> {
  const token: unknown = typeof source === "function" ? await source() : source;
  // A missing token is a mistake, and must not turn into a call of the app's own.
  if (typeof token !== "string" || !/^[!-~]+$/.test(token.trim())) {
    throw new TypeError("The user's token is empty or garbled. Give the idp's access token, as a string.");
  }
  return token.trim();
}

async function asUser(request: Request, user: User): Promise<Request> {
  if (user.userId == null) {
    return { ...request, headers: { ...request.headers, "X-Reach-User-Token": await tokenFrom(user.token) } };
  }
  // The signature covers the query, and no header.
  const named = new URLSearchParams({ user_id: user.userId });
  return { ...request, target: `${request.target}${request.target.includes("?") ? "&" : "?"}${named}` };
}

function signer(options: ClientOptions): Proof {
  const appId = forHeader(setting(options.appId, "appId", "AGENT_REACH_APP_ID"), "appId");
  const key = signingKey(options);
  return ({ method, target, body = "" }) => {
    const timestamp = String(Math.floor(Date.now() / 1000));
    const nonce = randomBytes(16).toString("hex");
    const signed = { appId, timestamp, nonce, method, target, idempotencyKey: "", body };
    return {
      "X-Reach-App": appId,
      "X-Reach-Timestamp": timestamp,
      "X-Reach-Nonce": nonce,
      "X-Reach-Signature": signature(key, signed),
    };
  };
}

function signingKey({ appSecret, privateKey }: ClientOptions): string | KeyObject {
  if (appSecret != null && privateKey != null)
    throw new TypeError("Pass appSecret or privateKey, but not both.");
  if (appSecret == null) privateKey ??= process.env["AGENT_REACH_PRIVATE_KEY"]?.trim() || undefined;
  return privateKey != null
    ? loadPrivateKey(privateKey)
    : setting(appSecret, "appSecret", "AGENT_REACH_APP_SECRET");
}

function bearer({ apiKey, appId, appSecret, privateKey }: ClientOptions): Proof {
  if (appId || appSecret || privateKey)
    throw new TypeError("Pass apiKey, or appId and appSecret, but not both.");
  const headers = { Authorization: `Bearer ${forHeader((apiKey ?? "").trim(), "apiKey")}` };
  return () => headers;
}

function forHeader(value: string, name: string): string {
  if (!/^[!-~]+$/.test(value)) {
    throw new TypeError(`${name} is empty or garbled. Copy it from \`agent-reach app create\`.`);
  }
  return value;
}

function setting(given: string | undefined, name: string, variable: string): string {
  // An empty option is a mistake, and must not turn into the identity of another app.
  const value = (given ?? process.env[variable] ?? "").trim();
  if (!value) throw new TypeError(`${name} is missing. Pass that option, or set ${variable}.`);
  return value;
}

function parseUrl(text: string): URL {
  if (!/^https?:\/\/[^?#]+$/i.test(text) || !URL.canParse(text)) {
    throw new TypeError("gatewayUrl must look like http://127.0.0.1:8080 or https://host/prefix.");
  }
  return new URL(text);
}
