/** Call an Agent-Reach gateway from Node.js. */

export { verifyCallback } from "./callbacks.js";
export type { CallOptions, Params } from "./calls.js";
export { Client } from "./client.js";
export type { ClientOptions, User, UserToken } from "./endpoint.js";
export { GatewayError, GatewayUnreachable, InvalidCallback, RequestRefused } from "./errors.js";
export type { StoredFile } from "./files.js";
export { ExactNumber, stringify } from "./json.js";
export { CALL_BUDGET_INSTRUCTION, CALL_BUDGET_INSTRUCTION_ZH } from "./prompts.js";
export type { Reply, ReplyError, Status, Task, TaskState, Trace } from "./replies.js";
export type { Stream } from "./streams.js";
export { toolResult } from "./tool-calls.js";
export type { ToolDefinitions, ToolFormat } from "./tools.js";
export type { TurnOptions } from "./turns.js";
