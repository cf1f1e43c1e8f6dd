// The frame of the page, and which view fills it.

import { servedRun } from "./api.js";
import { compareView } from "./compare.js";
import { fill, h } from "./dom.js";
import { embeddedRun } from "./embedded.js";
import { icon } from "./icons.js";
import { showKeys } from "./keys.js";
import { currentPlace, runsLink, sweepLink } from "./links.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { failure, iconButton, loading } from "./states.js";
import { sweepsView } from "./sweeps.js";
import { restoreTheme, toggleTheme } from "./theme.js";

const recording = document.getElementById("recording");
const stage = h(".stage");
const tabs = { runs: h("a", { href: runsLink() }, "Runs"), sweeps: h("a", { href: sweepLink() }, "Sweeps") };
let [shown, leaving] = [null, new AbortController()];

function viewOf(place, signal) {
  if (recording) return runView(embeddedRun(recording), place, signal);
  if (place.view === "runs" && place.names.length) return runView(servedRun(place.names[0]), place, signal);
  if (place.view === "compare" && place.names.length === 2) return compareView(place, signal);
  return place.view === "sweeps" ? sweepsView(place) : runsView(place, signal);
}

async function route() {
  let signal = leaving.signal;
  try {
    const place = currentPlace();
    if (shown?.follows?.(place)) return;
    leaving.abort();
    [shown, leaving] = [null, new AbortController()];
    signal = leaving.signal;
    document.querySelector("dialog")?.close();
    for (const [name, tab] of Object.entries(tabs)) {
      tab.ariaCurrent = (name === "sweeps") === (place.view === "sweeps") ? "page" : null;
    }
    fill(stage, loading(place.view === "compare" ? "Comparing…" : "Loading…"));
    const view = await viewOf(place, signal);
    if (signal.aborted) return;
    shown = view;
    document.title = `${view.title} · Replay Runner`;
    fill(stage, view.element);
  } catch (error) {
    if (!signal.aborted) (shown = null), fill(stage, failure(error));
  }
}

restoreTheme();
fill(document.body,
  h("header.bar",
    h("span.brand", h("span.logo", icon("play")), "Replay Runner"),
    recording ? h("span.faint", "An exported run") : h("nav", { "aria-label": "Views" }, Object.values(tabs)),
    h(".actions", iconButton("Keys", "keys", showKeys), iconButton("Light or dark", "theme", toggleTheme))),
  stage);
addEventListener("hashchange", route);
route();
