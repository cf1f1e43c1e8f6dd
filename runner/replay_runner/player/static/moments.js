// A moment is a step with its context. The last few are kept, so that going back asks for nothing.

const KEPT = 40;

function remembering(load) {
  const kept = new Map();
  return (step) => {
    if (!kept.has(step)) {
      kept.set(step, load(step));
      kept.get(step).catch(() => kept.delete(step));
      if (kept.size > KEPT) kept.delete(kept.keys().next().value);
    }
    return kept.get(step);
  };
}

export function moments(source) {
  const [eventAt, contextAt] = [remembering(source.step), remembering(source.context)];
  return {
    async at(step, row) {
      if (row?.kind === "llm") contextAt(step); // known to be needed, so ask for both at once
      const event = await eventAt(step);
      return { event, context: event.context_step && (await contextAt(event.context_step)) };
    },
  };
}
