// Remembers each list's filter and page, and each page's scroll position, for the way back.

/** @param {string} path of the page that is shown */
export function remember(path) {
  if (path === "jobs" || path === "workflows") sessionStorage.setItem(`workrole-${path}`, location.hash);
}

/** The list as it was last seen. @param {string} path */
export const lastSeen = (path) => sessionStorage.getItem(`workrole-${path}`) ?? `#/${path}`;

/** Makes a change that takes a page's subject away, and goes back to its list unless the reader has left meanwhile.
 * @template T @param {"jobs" | "workflows"} list @param {() => Promise<T>} change */
export async function leaving(list, change) {
  const { hash } = location;
  const answer = await change();
  if (location.hash === hash) location.replace(lastSeen(list));
  return answer;
}

/** Keeps the scroll position in the history. @param {() => boolean} isShown whether the page is that of the address */
export function rememberScroll(isShown) {
  // The browser would restore the position before there is a page to scroll.
  history.scrollRestoration = "manual";
  const save = () => {
    if (isShown()) history.replaceState({ scroll: scrollY }, "");
  };
  let timer = 0;
  addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(save, 100);
  });
  addEventListener("click", save);
  addEventListener("beforeunload", save);
}
