// What a run did to its machine: under the model call that led to it, and all together.

import { fileCard } from "./diff.js";
import { dialog, disclosure, fill, h } from "./dom.js";
import { committedFiles, output } from "./event.js";
import { icon } from "./icons.js";
import { badge, errorNotice, section } from "./states.js";
import { count, duration, figure } from "./words.js";

const AT_ONCE = 20;

function commandCard(event, row, href) {
  const ending = event.status === null ? badge("no exit status") : badge(`status ${event.status}`, event.status ? "bad" : "plain");
  return h(".card.ran",
    h("header", h("a.mono", { href }, `$ ${row.title}`), ending, h("span.faint", duration(row.end - row.at))),
    event.size > 0 && disclosure(".fold", "Output", () => output(event)));
}

/** A commit's diffs are folded, since the changed files above it mostly show the same. */
function gitCard({ commits }, row, href) {
  const ids = commits.length === 1 ? commits[0].id.slice(0, 12) : count(commits.length, "commit");
  return h(".card.ran",
    h("header", h("a", { href }, row.title), commits.length > 0 && h("span.size.faint", ids)),
    commits.map(({ message, author, paths }) => disclosure(".fold",
      [commits.length > 1 && `${message.split("\n")[0]} · `, `${count(paths.length, "file")} by ${author}`],
      () => h(".cards", committedFiles(paths)))));
}

function card(event, row, linkTo) {
  const href = linkTo(event.step);
  if (event.kind === "command") return commandCard(event, row, href);
  if (event.kind === "file") return fileCard(event, href);
  return gitCard(event, row, href);
}

/** Each step is fetched by itself, so a long list comes a few at a time. */
function cards(session, rows, linkTo) {
  const element = h(".cards");
  async function show(start) {
    const some = rows.slice(start, start + AT_ONCE);
    const events = await Promise.all(some.map((row) => session.source.step(row.step)));
    element.append(...events.map((event, index) => card(event, some[index], linkTo)));
    const left = rows.length - start - some.length;
    const more = h("button.gap", { onclick: () => (more.remove(), load(start + AT_ONCE)) }, `Show more of the other ${figure(left)}`);
    if (left) element.append(more);
  }
  const load = (start) => show(start).catch((error) => fill(element, errorNotice(error)));
  load(0);
  return element;
}

const isEffect = (row) => !row.isFolded && ["command", "file", "git"].includes(row.kind) && !row.is_folder;

export function ledTo(session, step, linkTo) {
  const rows = session.isLoaded ? session.rows.filter((row) => row.led_by?.step === step && isEffect(row)) : [];
  return rows.length > 0 && section("What it led to", cards(session, rows, linkTo));
}

export function changesButton(session, linkTo) {
  const rows = session.isLoaded ? session.rows.filter((row) => row.kind !== "command" && isEffect(row)) : [];
  const [files, commits] = ["file", "git"].map((kind) => rows.filter((row) => row.kind === kind));
  const show = () => dialog("What this run changed", h(".parts",
    files.length > 0 && section("Files", cards(session, files, linkTo)),
    commits.length > 0 && section("Git", cards(session, commits, linkTo)))).classList.add("wide", "wider");
  return rows.length > 0 && h("button", { onclick: show }, icon("file"), "Changes", h("span.faint", figure(rows.length)));
}
