// The tree of forks that a run belongs to.

import { dialog, h } from "./dom.js";
import { icon } from "./icons.js";
import { compareLink, runLink } from "./links.js";
import { outcomeBadge } from "./states.js";
import { date, figure } from "./words.js";

function branch(run, children, currentId) {
  const about = run.fork_at ? `At step ${run.fork_at}: ${run.variation}` : `The original, ${date(run.created)}`;
  return h("li",
    h(".node", { "aria-current": run.id === currentId && "true" },
      h(".line", h("a.cover", { href: runLink(run.id) }, run.id), run.outcome !== "unknown" && outcomeBadge(run.outcome),
        run.depth > 0 && h("a.over", { href: compareLink(run.parent, run.id) }, "Compare")),
      h(".detail", { title: about }, about)),
    children.has(run.id) && h("ul", children.get(run.id).map((child) => branch(child, children, currentId))));
}

export function treeButton({ about, family: [root, ...forks] }) {
  const show = () => dialog(`Forks of ${root.id}`,
    h("ul.tree", branch(root, Map.groupBy(forks, (fork) => fork.parent), about.id))).classList.add("wide");
  return forks.length > 0 && h("button", { onclick: show }, icon("fork"), "Forks", h("span.faint", figure(forks.length)));
}
