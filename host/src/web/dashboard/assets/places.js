// Remembers each list's filter and page, for the way back from one of its rows.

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
