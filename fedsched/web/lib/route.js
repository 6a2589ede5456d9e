// Routing by the URL's fragment, so that a proxy needs no rewrite rules.
import { query } from "./api.js";
import { useEffect, useState } from "./html.js";

function current() {
  const [path, search = ""] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  return { parts: path.split("/").filter(Boolean), options: Object.fromEntries(new URLSearchParams(search)) };
}

export function useRoute() {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

export const href = (path, options = {}) => `#/${path}${query(options)}`;

export function replace(address) {
  history.replaceState(null, "", address);
  dispatchEvent(new Event("hashchange"));
}

export function setOptions(changes) {
  const { parts, options } = current();
  replace(href(parts.join("/"), { ...options, ...changes }));
}
