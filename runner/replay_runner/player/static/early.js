// Runs before the modules, so that the server opens a linked run while they are compiled.
// If that fails, the run's view will say so.
{
  const [, view, id, step] = location.hash.split(/[/?]/);
  if (view === "runs" && id) fetch(`api/episodes/${id}/context?step=${Number.parseInt(step, 10) || 1}`).catch(() => {});
}
