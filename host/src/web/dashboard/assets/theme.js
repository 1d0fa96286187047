// Light or dark: the system's, unless the reader has chosen the other.

import { byId } from "./dom.js";

export function offerThemes() {
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("workrole-theme") ?? "";
  byId("theme").addEventListener("click", () => {
    const [system, other] = matchMedia("(prefers-color-scheme: dark)").matches ? ["dark", "light"] : ["light", "dark"];
    // Choosing the system's own scheme goes back to following the system.
    root.dataset.theme = (root.dataset.theme || system) === system ? other : "";
    localStorage.setItem("workrole-theme", root.dataset.theme);
  });
}
