// Plays a run in time. Events: "change" (a setting, or play and pause) and "tick".

import { pacing } from "./axis.js";

const LEAST_DWELL = 0.3; // seconds: real steps can be too quick to see

export class Playback extends EventTarget {
  isPlaying = false;
  speed = 1;
  skipIdle = true;
  /** The run's time while it plays, else null. */
  time = null;
  #pacing;
  #progress = 0;
  #frame = 0;

  constructor(session) {
    super();
    this.session = session;
    session.on("step", () => {
      this.#progress = 0;
      if (this.isPlaying) this.time = session.row(session.step)?.at ?? 0;
    });
    session.on("marks", () => (this.#pacing = null));
    session.signal.addEventListener("abort", () => cancelAnimationFrame(this.#frame));
  }

  set(settings) {
    Object.assign(this, settings);
    this.#pacing = null;
    this.dispatchEvent(new Event("change"));
  }

  toggle() {
    const { session } = this;
    if (this.isPlaying) return this.pause();
    if (!session.step) return;
    if (session.isAtEnd) session.moveTo(0);
    this.set({ isPlaying: true });
    let last = performance.now();
    const frame = () => {
      const now = performance.now();
      this.#advance(Math.min(0.25, (now - last) / 1000));
      last = now;
      if (this.isPlaying) this.#frame = requestAnimationFrame(frame);
    };
    this.#frame = requestAnimationFrame(frame);
  }

  pause() {
    if (!this.isPlaying) return;
    cancelAnimationFrame(this.#frame);
    this.set({ isPlaying: false, time: null });
    this.dispatchEvent(new Event("tick"));
  }

  #advance(elapsed) {
    const { session } = this;
    if (!session.isLoaded || session.moment?.event.step !== session.step) return;
    this.#pacing ??= pacing(session.rows, this.skipIdle);
    const length = this.#pacing.lengths[session.index] ?? 0;
    this.#progress += (elapsed * this.speed) / Math.max(LEAST_DWELL, length);
    this.time = this.#pacing.starts[session.index] + length * Math.min(1, this.#progress);
    this.dispatchEvent(new Event("tick"));
    if (this.#progress < 1) return;
    if (session.isAtEnd) this.pause();
    else session.moveTo(session.indexAfter(1));
  }
}
