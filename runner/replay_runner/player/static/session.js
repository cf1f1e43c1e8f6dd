// One open run: what is loaded of it, and which step is shown. Views listen to its events:
// "about", "rows", "marks", "step", "moment", "loaded" and "trouble".

import { lastAtMost } from "./axis.js";
import { sleep } from "./dom.js";
import { moments } from "./moments.js";

const PAGE = 30;
const LARGE_PAGE = 2000;
const READ_AHEAD = [1, 2];
const POLL_DELAY = 700;

/** Adds to each row its cause, its subagent and its cost, and whether the list folds it away. */
function placed(rows, { causes, agents }) {
  const asksForCommands = Object.values(causes).some((cause) => cause.asked_as);
  const subagents = new Map(agents.filter((agent) => agent.parent).flatMap((agent) => agent.steps.map((step) => [step, agent])));
  const prices = new Map(agents.flatMap((agent) => agent.steps.map((step, index) => [step, agent.dollars[index]])));
  for (const row of rows) {
    const { asked_as: asked, part_of: above, housekeeping, led_by: cause } = causes[row.step] ?? {};
    const isOwnCommand = row.kind === "command" && asksForCommands && !asked;
    const isFolded = Boolean(above || housekeeping || isOwnCommand);
    Object.assign(row, { isFolded, led_by: cause, asked_as: asked, subagent: subagents.get(cause?.step ?? row.step) });
    row.dollars = prices.get(row.step);
    if (asked) row.title = asked.slice(0, 300);
    if (isFolded) row.error = false; // programs ask each other questions by their status
  }
  return rows;
}

export class Session extends EventTarget {
  rows = [];
  /** The rows for the timeline: rough ones, or none, until all are loaded. */
  outline = [];
  flags = [];
  /** They may be known before the rows are. */
  hasFlags = false;
  /** Tokens, conversations and causes, once all is loaded. */
  overview = null;
  hidesFolded = true;
  divergences = [];
  /** The tree of forks that it is part of. */
  family = [];
  /** The steps' numbers, which may have gaps. `index` counts along them, as `rows` does. */
  numbers = [];
  index = 0;
  moment = null;
  isLoaded = false;
  #flagsByStep = new Map();
  #pagesAsked = new Set();
  #moments;
  #isFetching = false;
  #terminal;

  constructor(source, signal) {
    super();
    Object.assign(this, { source, signal });
    this.#moments = moments(source);
  }

  on(names, listener) {
    for (const name of names.split(" ")) this.addEventListener(name, listener, { signal: this.signal });
  }

  #tell(name) {
    this.dispatchEvent(new Event(name));
  }

  fail(error) {
    this.trouble = error;
    this.#tell("trouble");
  }

  get step() {
    return this.numbers[this.index] ?? 0;
  }

  get isAtEnd() {
    return this.indexAfter(1) === this.index;
  }

  isHidden(index) {
    return this.hidesFolded && Boolean(this.rows[index]?.isFolded) && !this.divergencesAt(this.numbers[index]).length;
  }

  /** The index that many listed steps on, or back if negative. It stops at the run's ends. */
  indexAfter(steps) {
    let [found, left] = [this.index, Math.abs(steps)];
    for (let index = found + Math.sign(steps); left && index in this.numbers; index += Math.sign(steps)) {
      if (!this.isHidden(index)) [found, left] = [index, left - 1];
    }
    return found;
  }

  toggleFolded() {
    this.hidesFolded = !this.hidesFolded;
    this.#tell("marks");
  }

  terminal() {
    return (this.#terminal ??= this.source.terminal().catch((error) => {
      this.#terminal = null;
      throw error;
    }));
  }

  /** For a number that is no step, that of the step before it. */
  indexOf(step) {
    return lastAtMost(this.numbers, step);
  }

  row(step) {
    return this.rows[this.indexOf(step)];
  }

  flagsAt(step) {
    return this.#flagsByStep.get(step) ?? [];
  }

  divergencesAt(step) {
    return this.divergences.filter((divergence) => divergence.here === step);
  }

  #adopt(about, step) {
    this.about = about;
    this.numbers = about.step_ranges.flatMap(([first, last]) =>
      Array.from({ length: last - first + 1 }, (_, offset) => first + offset));
    this.index = this.indexOf(step);
  }

  async open(step) {
    this.#adopt(await this.source.about(), step || 0);
    if (this.step) await Promise.all([this.#fetchMoment(), this.needRows(this.index, this.index + 1)]);
  }

  go(step) {
    this.moveTo(this.indexOf(step));
  }

  moveTo(wanted) {
    const index = Math.max(0, Math.min(wanted, this.numbers.length - 1));
    if (index === this.index) return;
    const direction = Math.sign(index - this.index);
    this.index = index;
    this.#tell("step");
    this.#fetchMoment(direction);
  }

  /** One request at a time, so that a drag across the run does not queue every step on its way. */
  async #fetchMoment(direction = 1) {
    if (this.#isFetching) return;
    this.#isFetching = true;
    try {
      for (let step = 0; step !== this.step; ) {
        step = this.step;
        this.moment = await this.#moments.at(step, this.row(step));
        this.#tell("moment");
      }
      for (const ahead of READ_AHEAD.map((by) => this.index + by * direction)) {
        if (this.numbers[ahead]) this.#moments.at(this.numbers[ahead], this.rows[ahead]).catch(() => {});
      }
    } catch (error) {
      this.fail(error);
    }
    this.#isFetching = false;
  }

  async needRows(first, end) {
    for (let page = Math.floor(first / PAGE); page * PAGE < end && !this.isLoaded; page++) {
      if (this.#pagesAsked.has(page)) continue;
      this.#pagesAsked.add(page);
      const rows = await this.source.rows(page * PAGE, PAGE);
      if (this.isLoaded) return;
      rows.forEach((row, offset) => (this.rows[page * PAGE + offset] = row));
      this.#tell("rows");
    }
  }

  /** A long run takes seconds to read, and its lanes need not wait for that. */
  async loadOutline() {
    if (this.about.steps <= LARGE_PAGE) return;
    this.outline = (await this.source.outline()).slice(0, this.about.steps);
    this.#tell("marks");
  }

  async loadAll(about = this.about) {
    const flags = await this.source.flags();
    if (this.signal.aborted) return;
    Object.assign(this, { flags, hasFlags: true });
    this.#flagsByStep = Map.groupBy(flags, (flag) => flag.step);
    this.#tell("marks");
    const overview = await this.source.overview();
    if (this.signal.aborted) return;
    const pages = Array.from({ length: Math.ceil(about.steps / LARGE_PAGE) },
      (_, page) => this.source.rows(page * LARGE_PAGE, LARGE_PAGE));
    const rows = (await Promise.all(pages)).flat().slice(0, about.steps);
    this.#adopt(about, this.step);
    Object.assign(this, { overview, rows: placed(rows, overview), outline: rows, isLoaded: true });
    this.#terminal = null;
    this.#tell("loaded");
    this.#tell("marks");
    this.#tell("rows");
  }

  /** Until the recording ends. A viewer who is at the last step stays at the last step. */
  async follow() {
    for (let took = 0; this.about.open; ) {
      await sleep(POLL_DELAY + 2 * took);
      if (this.signal.aborted) return;
      const [started, about] = [performance.now(), await this.source.about()];
      if (about.head !== this.about.head || !about.open) {
        const last = this.numbers.at(-1);
        await this.loadAll(about);
        this.#moments = moments(this.source);
        this.#tell("about");
        if (!last || this.step === last) this.moveTo(Infinity);
        if (this.step) this.#fetchMoment();
      }
      took = performance.now() - started;
    }
  }

  belongsTo({ episodes, inherited }) {
    this.family = episodes;
    for (const step of inherited) if (this.row(step)?.step === step) this.row(step).answered_by = "inherited";
    this.#tell("about");
    this.#tell("marks");
  }

  compareWith(report) {
    const isRecorded = report.trace_id === this.about.id;
    const here = ({ step, replay_step: replayStep }) => this.numbers[this.indexOf(isRecorded ? step : (replayStep ?? step))];
    this.report = report;
    this.divergences = report.divergences.map((divergence) => ({ ...divergence, here: here(divergence) }));
    this.#tell("marks");
  }

  /** The steps that a jump can land on, in order. */
  marked(mark) {
    const having = (test) => this.rows.filter(test).map((row) => row.step);
    if (mark === "error") return having((row) => row.error);
    if (mark === "approval") return having((row) => row.kind === "approval");
    if (mark === "flag") return [...this.#flagsByStep.keys()];
    return [...new Set(this.divergences.map((divergence) => divergence.here))].sort((a, b) => a - b);
  }

  jump(mark, backwards = false) {
    const steps = this.marked(mark);
    const found = backwards
      ? (steps.findLast((step) => step < this.step) ?? steps.at(-1))
      : (steps.find((step) => step > this.step) ?? steps[0]);
    if (found) this.go(found);
  }
}
