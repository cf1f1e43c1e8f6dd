// The list of runs, with its filters. They are kept in the address.

import { ask } from "./api.js";
import { debounced, fill, h, select, setOptions } from "./dom.js";
import { icon } from "./icons.js";
import { compareLink, runLink, runsLink } from "./links.js";
import { badge, empty, failure, outcomeBadge, verdictBadge } from "./states.js";
import { OUTCOMES, count, date, figure, flagName, kindOfRun, relation, sentence, spending } from "./words.js";

const PAGE = 50;
const UNFOLDED = 10;
const PATIENCE = 1; // seconds that the server may read traces for, once the list is up
const REFRESH_DELAY = 4000;
const GRAVEST = ["tool_error", "cut_off", "system_dropped", "task_dropped", "duplicated_write"]; // rising
const ROLES = [["", "All kinds"], ["recording", "Recordings"], ["replay", "Replays"], ["fork", "Forks"],
  ["accepted", "Accepted"], ["minimized", "Minimized"]];

/** A replay's verdict says more than its exit status, which is named beside it only if that is bad. */
function result(run) {
  if (!run.verdict) return run.outcome === "unknown" ? h("span.faint", { title: OUTCOMES.unknown[0] }, "–") : outcomeBadge(run.outcome);
  return h(".badges", verdictBadge(run.verdict, kindOfRun(run)), run.outcome === "failed" && outcomeBadge(run.outcome));
}

/** The gravest kind is named, and the others are counted. */
function flags(run) {
  if (!run.flags) return !run.problem && h("span.faint", { title: "Still reading" }, "…");
  const named = Object.entries(run.flags).sort(([a], [b]) => GRAVEST.indexOf(b) - GRAVEST.indexOf(a))
    .map(([kind, times]) => flagName(kind) + (times > 1 ? ` ×${times}` : ""));
  return h(".badges", { title: named.join(", ") },
    named.length > 0 && badge(named[0], run.flags.duplicated_write ? "bad" : "warn"),
    named.length > 1 && h("span.faint", `+${named.length - 1}`));
}

function replays({ id, folded, last_replay: last }, isOpen, toggle) {
  const verdict = last?.verdict && verdictBadge(last.verdict, "replay");
  return h(".badges",
    folded > 0 && h("button.quiet.over.unfold", { "aria-expanded": String(isOpen), "aria-label": `${count(folded, "run")} under ${id}`, onclick: toggle },
      icon("forward"), figure(folded)),
    verdict && h("a.over", { href: compareLink(id, last.id), title: `The last replay, ${date(last.created)}. ${sentence(last.cause)}` }, verdict));
}

/** `extra` is the cell that only the folded list has. */
function runRow(run, extra, isNested = false) {
  const about = run.problem || (kindOfRun(run) === "fork" && `At step ${run.fork_at}: ${run.variation}`) ||
    (run.cause && sentence(run.cause)) || (run.models.length ? run.task : run.command || run.task);
  const [day, time] = [{ dateStyle: "medium" }, { timeStyle: "short" }].map((style) => new Date(run.created).toLocaleString(undefined, style));
  return h(isNested ? "tr.nested" : "tr",
    h("td.name",
      h(".line", h("a.cover", { href: runLink(run.id) }, run.id), run.source && badge(`from ${run.source}`),
        !["baseline", "replay"].includes(run.standing) && badge(run.standing), run.tags.map((tag) => badge(tag)),
        run.parent && h("span.faint", `${relation(run)} ${run.parent}`),
        run.parent && h("a.over", { href: compareLink(run.parent, run.id) }, "Compare")),
      h(".detail", { title: about }, about)),
    h("td", result(run)),
    h("td", flags(run)),
    extra,
    h("td.model", h("", run.models.join(", ")), run.usage && h(".detail", spending(run.usage))),
    h("td.figure", run.problem ? "" : figure(run.steps)),
    h("td.when", h("", day), h(".detail", time)));
}

/** The date fields mean the viewer's own days, like the dates in the table. */
function asInstants({ since, until, ...rest }) {
  const instant = (day, time) => {
    const found = new Date(`${day}T${time}`);
    return found.getFullYear() < 10000 ? found.toISOString() : "";
  };
  return { ...rest, since: instant(since, "00:00"), until: instant(until, "23:59:59.999") };
}

export async function runsView({ options }, signal) {
  const filters = { ...options };
  const [results, total] = [h(".results"), h("span.faint", { role: "status" })];
  /** For each run that is unfolded, how many of those under it to ask for. */
  const unfolded = new Map();
  const isFolded = () => !Object.values(filters).some(Boolean);
  let [limit, latest, shown, timer] = [PAGE, 0, "", 0];

  const reload = (patience) => load(patience).catch((error) => ((shown = ""), fill(results, failure(error))));
  const setter = (name) => (value) => {
    if (signal.aborted) return;
    filters[name] = value;
    limit = PAGE;
    history.replaceState(null, "", runsLink(filters));
    reload();
  };
  const field = (name, attributes) => {
    const input = h("input", { value: filters[name], ...attributes });
    input.addEventListener("input", debounced(() => setter(name)(input.value), 150));
    return input;
  };
  const menus = { tag: select("Tag", [], "", setter("tag")), model: select("Model", [], "", setter("model")) };
  const outcomes = [["", "Any outcome"], ...Object.entries(OUTCOMES).map(([key, [name]]) => [key, name])];
  const bar = h(".filters",
    field("q", { type: "search", placeholder: "Search by id, task, command or agent", "aria-label": "Search runs" }),
    select("Outcome", outcomes, filters.outcome ?? "", setter("outcome")), menus.tag, menus.model,
    select("Kind", ROLES, filters.role ?? "", setter("role")),
    h("label.check", "From", field("since", { type: "date" })), h("label.check", "to", field("until", { type: "date" })));

  function rows(run) {
    if (!("folded" in run)) return runRow(run);
    const unfold = (most) => () => (most ? unfolded.set(run.id, most) : unfolded.delete(run.id), reload());
    const { episodes = [], total: below } = run.below ?? {};
    return [
      runRow(run, h("td", replays(run, Boolean(run.below), unfold(run.below ? 0 : UNFOLDED)))),
      episodes.map((each) => runRow(each, h("td"), true)),
      below > episodes.length && h("tr.nested", h("td", { colspan: 7 },
        h("button.more", { onclick: unfold(episodes.length + PAGE) }, `Show more of the other ${figure(below - episodes.length)}`))),
    ];
  }

  function draw(found) {
    for (const [name, values] of [["tag", found.tags], ["model", found.models]]) {
      const known = [...new Set([...values, filters[name]])].filter(Boolean);
      setOptions(menus[name], [["", `Any ${name}`], ...known.map((value) => [value, value])], filters[name] ?? "");
    }
    bar.hidden = !found.stored;
    fill(total, found.stored > 0 && (found.total < found.stored && !isFolded() ? `${figure(found.total)} of ` : "") + figure(found.stored),
      found.unread > 0 && ` · still reading ${figure(found.unread)}`);
    if (!found.stored) {
      return empty("No runs yet", "Record one with `replay record -- COMMAND`, or bring one in with `replay import FILE`. It will appear here.");
    }
    if (!found.total) {
      const clear = h("button", { onclick: () => (location.hash = runsLink()) }, "Clear the filters");
      return empty(found.unread ? "No match so far" : "No run matches", "Try fewer words, or another filter.", clear);
    }
    return [
      h("table.list", h("thead", h("tr", h("th", "Run"), h("th", "Result"), h("th", "Flags"),
        isFolded() && h("th", "Replays"), h("th", "Model"), h("th.figure", "Steps"), h("th", "Recorded"))),
        h("tbody", found.episodes.map(rows))),
      found.total > limit && h("button.gap", { onclick: () => ((limit += 4 * PAGE), reload()) }, "Show more"),
    ];
  }

  async function load(patience = 0) {
    const number = ++latest;
    clearTimeout(timer);
    const found = await ask("episodes", { ...asInstants(filters), limit, patience, folded: isFolded() && "1" });
    for (const run of found.episodes.filter(({ id, folded }) => folded && unfolded.has(id))) {
      run.below = await ask("episodes", { under: run.id, limit: unfolded.get(run.id), patience });
      found.unread += run.below.unread;
    }
    if (number !== latest || signal.aborted) return;
    if (shown !== (shown = JSON.stringify(found))) {
      const label = results.contains(document.activeElement) && document.activeElement.ariaLabel;
      fill(results, draw(found));
      [...results.querySelectorAll(".unfold")].find((button) => button.ariaLabel === label)?.focus();
    }
    timer = setTimeout(() => signal.aborted || reload(PATIENCE), found.unread ? 0 : REFRESH_DELAY + found.stored);
  }

  await load();
  return { title: "Runs", element: h("main.page", h(".column.broad", h(".line", h("h1", "Runs"), total), bar, results)) };
}
