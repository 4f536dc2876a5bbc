// The light or dark theme: the system's, unless the user has picked the other.

const KEY = "stowbox.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const systemTheme = () => (systemIsDark.matches ? "dark" : "light");

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? systemTheme();
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  const next = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (next === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  apply();
}

apply();
systemIsDark.addEventListener("change", apply);
addEventListener("storage", apply);
