// The view of one run.

import { ask, comparison, episodePath } from "./api.js";
import { conversationPane } from "./conversation.js";
import { debounced, h, sleep } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { runLink } from "./links.js";
import { Playback } from "./playback.js";
import { Session } from "./session.js";
import { sidebar } from "./sidebar.js";
import { stepPane } from "./step.js";
import { summary } from "./summary.js";
import { transport } from "./transport.js";

/** A replay or a fork is held against its parent, and a recording against its newest replay. */
async function pairFor({ id, run }, against) {
  if (run.role === "replay" && [undefined, run.parent].includes(against)) return [run.parent, id];
  if (against) return [id, against];
  const { episodes } = await ask("episodes", { parent: id, role: "replay", patience: 0 });
  const replay = episodes.find((episode) => episode.complete);
  return replay && [id, replay.id];
}

async function checkAndCompare(session, against) {
  const { intact, problem } = await ask(`${episodePath(session.about.id)}/integrity`);
  if (!intact) throw new Error(problem);
  const pair = await pairFor(session.about, against);
  if (!pair || session.signal.aborted) return;
  try {
    session.compareWith((await comparison(...pair)).report);
  } catch (error) {
    throw new Error(`No divergences can be shown: ${error.message}`);
  }
}

async function loadTheRest(session, against) {
  if (session.source.isServed) {
    await sleep(100); // the first paint comes first
    await session.loadOutline();
  }
  await session.loadAll();
  await session.follow();
  if (!session.source.isServed || session.signal.aborted) return;
  session.belongsTo(await ask(`${episodePath(session.about.id)}/forks`));
  await checkAndCompare(session, against);
}

export async function runView(source, { names: [, step], options: { against } }, signal) {
  const session = new Session(source, signal);
  await session.open(Number.parseInt(step, 10));
  const { id } = session.about;
  const playback = new Playback(session);
  const linkTo = (number) => runLink(id, number, against);
  const steps = sidebar(session, linkTo);
  const element = h("main.run", summary(session, linkTo),
    h(".panes", steps.element, stepPane(session, playback, linkTo), conversationPane(session, linkTo)),
    transport(session, playback));

  listenToKeys(session, playback, steps.focusSearch);
  let address = location.hash;
  // Late, because browsers stop listening to a page that changes its address many times a second.
  session.on("step", debounced(() => {
    if (signal.aborted || location.hash !== address) return; // a link was followed meanwhile
    history.replaceState(null, "", linkTo(session.step));
    address = location.hash;
  }, 120));
  element.addEventListener("click", (event) => {
    // So the address can be behind, and a link to it then causes no navigation.
    if (event.target.closest("a")?.hash === address) session.go(Number.parseInt(address.split("/")[3], 10) || 1);
  });
  loadTheRest(session, against).catch((error) => session.fail(error));
  return {
    element,
    title: id,
    /** True if the place is another step of this run. */
    follows({ view, names, options }) {
      if (view !== "runs" || names[0] !== id || options.against !== against) return false;
      address = location.hash;
      playback.pause();
      session.go(Number.parseInt(names[1], 10) || 1);
      return true;
    },
  };
}
