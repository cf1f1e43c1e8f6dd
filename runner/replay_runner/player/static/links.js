// The page's addresses. They live in the fragment, so they work in an exported file too.

const part = encodeURIComponent;

export function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const runsLink = (filters = {}) => `#/${query(filters)}`;
export const runLink = (id, step, against) =>
  `#/runs/${part(id)}${step ? `/${step}` : ""}${query({ against })}`;
export const compareLink = (first, second) => `#/compare/${part(first)}/${part(second)}`;
export const sweepLink = (id) => (id ? `#/sweeps/${part(id)}` : "#/sweeps");

export function currentPlace() {
  const [path, search] = location.hash.slice(1).split("?");
  const [view = "", ...names] = path.split("/").filter(Boolean).map(decodeURIComponent);
  return { view, names, options: Object.fromEntries(new URLSearchParams(search)) };
}
