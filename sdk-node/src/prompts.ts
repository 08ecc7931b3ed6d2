/** Ready text for an agent's system prompt. */

export const CALL_BUDGET_INSTRUCTION: string =
  "Tools act on real business systems, and each call costs time. Answer from what you already know or " +
  "what is in this conversation whenever that is enough. Call a tool only when you need fresh data or " +
  "must take an action. Reuse earlier results, and make independent calls in the same turn. If a call's " +
  "status is accepted or unknown, do not repeat it and do not say that it failed: follow its `next` field.";

export const CALL_BUDGET_INSTRUCTION_ZH: string =
  "工具会操作真实的业务系统，每次调用都要花时间。已有知识或本次对话中的信息足够时，请直接回答。" +
  "只有需要最新数据或必须执行操作时，才调用工具。请复用之前的结果，互不依赖的调用放在同一轮发出。" +
  "如果调用的 status 是 accepted 或 unknown，不要重复调用，也不要说它失败了，请按结果中的 `next` 字段处理。";
