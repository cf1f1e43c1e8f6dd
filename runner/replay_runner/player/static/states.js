// Empty, loading and error states, and the small parts that every view shares.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { OUTCOMES, sentence } from "./words.js";

/** Our messages mark commands with backticks. */
export function withCode(message) {
  return message.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}

export function loading(what) {
  return h(".state.loading", { role: "status" }, h(".spinner"), h("p", what));
}

export function empty(title, advice, ...actions) {
  return h(".state", h("h2", title), h("p", withCode(advice)), actions);
}

export function failure(error, title = "This cannot be shown") {
  const retry = h("button", { onclick: () => location.reload() }, "Try again");
  return h(".state.failure", { role: "alert" },
    icon("error"), h("h2", title), h("p", withCode(sentence(error.message))), retry);
}

export function notice(tone, ...children) {
  return h(`.notice.${tone}`, icon(tone === "bad" ? "error" : tone === "warn" ? "flag" : "info"), h("", children));
}

export const errorNotice = (error) => notice("bad", withCode(sentence(error.message)));
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const outcomeBadge = (outcome) => badge(...OUTCOMES[outcome]);

/** A fork is meant to differ, so its verdict has milder words. */
export function verdictBadge(verdict, kind) {
  if (verdict === "error") return badge("Not compared", "warn");
  if (kind === "fork") return badge(verdict === "diverged" ? "Differs" : "No difference", "accent");
  return badge(sentence(verdict), verdict === "diverged" ? "divergence" : "good");
}

export function section(title, ...children) {
  return h("section.part", h("h3", title), children);
}

export function iconButton(label, name, onclick, disabled = false) {
  return h("button.quiet.square", { "aria-label": label, title: label, onclick, disabled }, icon(name));
}

export function copyButton(label, text) {
  const button = iconButton(label, "link", async () => {
    await navigator.clipboard.writeText(text());
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("link")), 1200);
  });
  return button;
}
