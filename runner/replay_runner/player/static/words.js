// How kinds, numbers and times are named on the page.

const KINDS = {
  llm: ["llm", "Model call"],
  mcp: ["tool", "MCP"],
  sql: ["http", "SQL"],
  redis: ["http", "Redis"],
  grpc: ["http", "gRPC"],
  mail: ["http", "Mail"],
  tool: ["tool", "Tool"],
  http: ["http", "HTTP"],
  connection: ["http", "Connection"],
  inbound: ["inbound", "Request to the agent"],
  approval: ["approval", "Approval"],
  stdin: ["output", "Input"],
  stdout: ["output", "Output"],
  stderr: ["output", "Error output"],
  command: ["tool", "Command"],
  git: ["file", "Git"],
  signal: ["exit", "Signal"],
  file: ["file", "File"],
  exit: ["exit", "Exit"],
};
const FLAGS = {
  repeated_call: "Repeated call",
  tool_error: "Tool error",
  cut_off: "Answer cut off",
  task_dropped: "Task dropped",
  system_dropped: "System message dropped",
  duplicated_write: "Duplicated write",
};
const ORIGINS = {
  variation: ["made up", "The fork put this in place of the recorded answer."],
  override: ["made up", "One of the fork's overrides gave this answer."],
  inherited: ["made up", "An earlier fork, which this run comes from, made this answer up."],
  repeat: ["repeated", "The fork gave a recorded answer a second time."],
  model: ["live", "The real model gave this answer during the replay."],
  server: ["live", "The real server gave this answer during the replay."],
  borrowed: ["borrowed", "This answer was recorded for a different request."],
};
export const OUTCOMES = {
  ok: ["Finished", "plain"],
  failed: ["Failed", "bad"],
  incomplete: ["Incomplete", "warn"],
  unknown: ["No exit status", "plain"],
  unreadable: ["Unreadable", "bad"],
};

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const groupOf = (kind) => KINDS[kind]?.[0] ?? "note";
export const kindName = (kind) => KINDS[kind]?.[1] ?? sentence(kind.replaceAll("_", " "));
export const flagName = (kind) => FLAGS[kind] ?? kind;
export const figure = (number) => number.toLocaleString("en-US");
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
export const compact = new Intl.NumberFormat("en-US", { notation: "compact" }).format;

export function dollars(amount) {
  if (amount > 0 && amount < 0.00005) return "<$0.0001";
  const digits = amount && amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** Null if no call has a price. Where only some have, the sum is a lower bound. */
export function cost({ calls, dollars: amount, unpriced, guessed }) {
  return unpriced < calls ? `${unpriced ? "≥ " : guessed ? "~" : ""}${dollars(amount)}` : null;
}

/** Tokens and cost in a few words, or "" for a run with no model call. */
export function spending(usage) {
  const tokens = usage.input_tokens + usage.output_tokens;
  return [tokens && `${usage.guessed ? "~" : ""}${compact(tokens)} tokens`, cost(usage)].filter(Boolean).join(" · ");
}

export function usageNote({ calls, unpriced, guessed }) {
  return [
    unpriced < calls && "Cost is an estimate from list prices.",
    unpriced && `No price is known for ${count(unpriced, "call")}.`,
    guessed && `${count(guessed, "answer")} reported no usage, so four bytes count as a token there.`,
  ].filter(Boolean).join(" ");
}

export function listed(items) {
  return new Intl.ListFormat("en-GB").format(items);
}

/** A fork has the role of a replay. */
export const kindOfRun = ({ role, variation }) => (role === "replay" && variation ? "fork" : role);

export const hasCode = (run) => !run.source && !run.lacks.includes("code");

export function relation(run) {
  return { minimized: "minimized from", accepted: "accepted in place of" }[run.role] ?? `${kindOfRun(run)} of`;
}

/** Where an answer came from, if not from its own request: a label, and what it means. */
export const originOf = (row) => ORIGINS[row.answered_by ?? (row.borrowed && "borrowed")];

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  const [minutes, rest] = [Math.floor(tenths / 600), ((tenths % 600) / 10).toFixed(1).padStart(4, "0")];
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest.slice(0, 2)}`;
}

export function date(iso) {
  return new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}
