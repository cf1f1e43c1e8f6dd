// Light or dark: the system's choice, until the viewer makes one.

const KEY = "replay-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function apply(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
  dispatchEvent(new Event("themechange"));
}

export function restoreTheme() {
  system.addEventListener("change", () => apply());
  try {
    apply(localStorage.getItem(KEY));
  } catch {
    // A file that is opened from an e-mail may have no storage.
  }
}

export function toggleTheme() {
  const current = document.documentElement.dataset.theme ?? (system.matches ? "dark" : "light");
  apply(current === "dark" ? "light" : "dark");
  try {
    localStorage.setItem(KEY, document.documentElement.dataset.theme);
  } catch {
    // The choice then lasts as long as the page.
  }
}
