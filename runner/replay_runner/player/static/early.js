// Stands inline in the served page, and runs before any module has loaded.
{
  // The server can open a linked run meanwhile. If that fails, the run's view will say so.
  const [, view, id] = location.hash.split(/[/?]/);
  if (view === "runs" && id) fetch(`api/episodes/${id}/timeline?limit=1`).catch(() => {});

  // Chromium drops its requests, loopback ones too, whenever Docker adds a network interface.
  const reloads = history.state?.reloads ?? 0;
  addEventListener("error", ({ target }) => {
    if (reloads >= 3 || !target.matches?.("script, link")) return;
    history.replaceState({ reloads: reloads + 1 }, "");
    location.reload();
  }, true);
}
