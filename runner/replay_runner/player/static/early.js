// Runs before the modules, so that the server opens a linked run while they are compiled.
// If that fails, the run's view will say so.
{
  const [, view, id] = location.hash.split(/[/?]/);
  if (view === "runs" && id) fetch(`api/episodes/${id}/timeline?limit=1`).catch(() => {});
}
