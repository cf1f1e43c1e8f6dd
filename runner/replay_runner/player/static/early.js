// Runs before the modules: it keeps the token, and has the server open a linked run while they are compiled.
// If that fails, the run's view will say so.
{
  // Only pages of this very port can read its storage. A link that is copied must not hold the token.
  const given = new URLSearchParams(location.search).get("token");
  if (given) localStorage.setItem("token", given);
  if (location.search) history.replaceState(null, "", location.pathname + location.hash);
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const [, view, id, step] = location.hash.split(/[/?]/);
  const path = `api/episodes/${id}/context?step=${Number.parseInt(step, 10) || 1}`;
  if (view === "runs" && id) fetch(path, { headers }).catch(() => {});
}
