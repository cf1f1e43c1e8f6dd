// The content of a step that is no model call, and any exchange as it went over the wire.

import { asText, body, code, facts, prose } from "./content.js";
import { fileCard } from "./diff.js";
import { disclosure, h } from "./dom.js";
import { badge, notice, section, withCode } from "./states.js";
import { clock } from "./words.js";

const COLOUR_CODES = /\x1b\[[0-9;]*m/g;
const MOST_MESSAGES = 2000;
const MOST_PATHS = 200;
const has = (value) => value !== undefined && value !== null;

/** Without Python's lines of carets, which point at nothing once a line wraps. */
function lastLines(text) {
  return text.replace(COLOUR_CODES, "").split("\n").filter((line) => !/^[\s~^]*$/.test(line)).slice(-3).join("\n");
}

function headers(pairs) {
  return pairs.length > 0 && h(".headers", facts(pairs.map(([name, value]) => [name, value || " "])));
}

function socketMessages({ messages }) {
  return messages.length > 0 && section("WebSocket messages",
    messages.slice(0, MOST_MESSAGES).map((message) => [
      h("p.faint", `${clock(message.at)} · ${message.sender} sent ${message.type}`), body(message, 600)]),
    messages.length > MOST_MESSAGES && h("p.faint", withCode("`replay show ID --step N` prints the rest.")));
}

export function rawExchange(event) {
  const { request, response } = event;
  return h(".parts",
    section("Request", h("p.mono", `${event.method} ${event.url}`), headers(request.headers), body(request)),
    response && section("Response", h("p.mono", `Status ${event.status}`),
      headers([...response.headers, ...response.trailers]), body(response)));
}

function http(event) {
  const { request, response } = event;
  return [
    h("p.mono.faint", event.url),
    (request.text || request.base64) && section(event.inbound ? "The agent was asked" : "Sent", body(request, 1500)),
    response && section([event.inbound ? "It replied" : "Received", badge(event.status, event.status >= 400 ? "bad" : "plain")], body(response, 1500)),
    socketMessages(event),
  ];
}

/** MCP wraps a result in blocks, which read better unwrapped. */
function toolResult(result) {
  if (!Array.isArray(result.content) || !result.content[0]?.type) return code(result);
  const { content, isError, ...rest } = result;
  return [content.map((block) => code(block?.type === "text" ? block.text : block)), Object.keys(rest).length > 0 && code(rest)];
}

function tool(event) {
  const part = event.mcp ?? event.hook;
  const isApproval = event.kind === "approval" && has(part.result);
  return [
    isApproval && h("p", part.result.approved === true ? badge("Approved", "good") : badge("Denied", "bad"),
      part.result.actor && ` by ${part.result.actor}`),
    event.mcp && h("p.mono.faint", `${part.method} on ${part.server}, over ${part.transport}`),
    has(part.command) && section("Command", code(part.command)),
    has(part.arguments) && section("Arguments", code(part.arguments)),
    has(part.details) && section("Details", code(part.details)),
    has(part.error) && section("Error", code(part.error)),
    has(part.result) && !isApproval && section("Result", toolResult(part.result)),
    part.server_messages?.length > 0 && section("From the server meanwhile", code(part.server_messages)),
    part.stray_output && section("Not JSON-RPC on stdout", code([part.stray_output].flat().join("\n"))),
  ];
}

function rowTable(rows) {
  const cell = (value) => h("td", value === null ? h("span.faint", "null") : asText(value).slice(0, 300));
  return h(".rows", h("table.mono", h("thead", h("tr", Object.keys(rows[0]).map((name) => h("th", name)))),
    h("tbody", rows.map((row) => h("tr", Object.values(row).map(cell))))));
}

/** A call to a database, a mail server or a gRPC method. */
function service(event) {
  const { answer, sql, parameters, session, ...rest } = event[event.kind];
  const rows = answer.filter(([kind]) => kind === "row").map(([, row]) => row);
  const others = answer.filter(([kind]) => ["reply", "push", "message", "notification", "error"].includes(kind));
  const sent = Object.keys(rest).length > 0 && section(has(sql) ? "Sent with it" : "Sent", code(rest));
  const outcome = badge(event.outcome.slice(0, 40), event.status >= 400 ? "bad" : "plain");
  return [
    event.rolled_back && notice("warn", "This was rolled back, or never committed."),
    h("p.mono.faint", event.url),
    has(sql) && section("Statement", code(sql)),
    parameters && section("Parameters", facts(Object.entries(parameters).map(([name, value]) => [name, JSON.stringify(value)]))),
    !has(sql) && sent,
    event.response && section(["Received", has(sql) && outcome], rows.length > 0 && rowTable(rows),
      others.map(([, value]) => code(value)),
      event.more_lines && h("p.faint", `${rows.length ? `These are the first ${rows.length} rows. ` : ""}The raw exchange has the rest.`)),
    has(sql) && sent,
    session && section("Session", facts(Object.entries(session).map(([name, value]) => [name, asText(value)]))),
  ];
}

function file(event, linkTo) {
  return [
    facts([["change", `${event.type} ${event.change}`], ["written by", event.written_by || event.program],
      ["written after", event.after_step > 0 && h("a", { href: linkTo(event.after_step) }, `step ${event.after_step}`)]]),
    event.diff ? fileCard(event)
      : event.type !== "folder" && event.change !== "deleted" && section("Content", body(event)),
  ];
}

const withoutColours = (part) => (part.text ? { text: part.text.replace(COLOUR_CODES, "") } : part);
export const output = (command) => h(".unwrapped", body(withoutColours(command.output)));
const pathList = (lines) => h("ul.plain", lines.slice(0, MOST_PATHS).map((line) => h("li.mono", line)),
  lines.length > MOST_PATHS && h("li.faint", `and ${lines.length - MOST_PATHS} more`));
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

function command(event, linkTo) {
  const line = event.arguments.map(quoted).join(" ");
  const ending = event.status ?? (event.replaced ? "none: it became another program" : "none");
  return [
    section("Command", code(event.asked_as ?? line),
      event.asked_as && disclosure(".fold", "As the agent ran it", () => code(line))),
    event.size > 0 && section("Output", output(event)),
    facts([["exit status", ending], ["folder", event.folder], ["program", event.path],
      ["started by", event.parent_step > 0 && h("a", { href: linkTo(event.parent_step) }, `step ${event.parent_step}`)]]),
    event.changed.length > 0 && section("Changed", pathList(event.changed)),
  ];
}

export const committedFiles = (paths) => [
  paths.slice(0, MOST_PATHS).map((each) => fileCard(each)),
  paths.length > MOST_PATHS && h("p.faint", `and ${paths.length - MOST_PATHS} more`),
];

function commit({ id, author, parents, message, paths }) {
  return section(`Commit ${id.slice(0, 12)}`,
    prose(message),
    facts([["author", author], ["parents", parents.map((parent) => parent.slice(0, 12)).join(", ")]]),
    committedFiles(paths));
}

function git(event, linkTo) {
  return [
    facts([[event.type, event.ref], ["before", event.before], ["after", event.after],
      ["written after", event.after_step > 0 && h("a", { href: linkTo(event.after_step) }, `step ${event.after_step}`)]]),
    event.tag && section("Tag", prose(event.tag.message)),
    event.paths.length > 0 && section("Staged", pathList(event.paths.map(({ change, path }) => `${change} ${path}`))),
    event.commits.map(commit),
    (event.text || event.base64) && section("Content", body(event)),
  ];
}

export function eventView(event, linkTo) {
  if (event.mcp || event.hook) return tool(event);
  if (event.subject) return service(event);
  switch (event.kind) {
    case "http":
    case "inbound":
      return http(event);
    case "file":
      return file(event, linkTo);
    case "command":
      return command(event, linkTo);
    case "git":
      return git(event, linkTo);
    case "signal":
      return notice("plain", `The agent got ${event.row.title} from outside.`);
    case "connection":
      return [
        facts([["outcome", event.outcome], ["protocol", event.protocol], ["program", event.program]]),
        event.outcome === "opaque" && notice("plain", "It worked, in a protocol that cannot be replayed."),
        prose(event.detail),
      ];
    case "exit":
      if (event.stopped_by === "end") return notice("plain", "The rest of the run was cut away, so the agent was stopped at its next request.");
      return [
        facts([["status", event.status], ["exception", event.exception], ["stopped by", event.stopped_by],
          ["left running", event.left_running.join(", ")]]),
        event.stderr && section("End of its error output", code(lastLines(event.stderr))),
      ];
    default:
      return body(withoutColours(event));
  }
}
