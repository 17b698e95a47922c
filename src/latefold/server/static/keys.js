// The keyboard: / to type, ↓ and ↑ through the hits, ← and → through a file's pages, Escape to stop reading.

import { $ } from "./dom.js";

const READING = { Escape: "close", ArrowLeft: "previous", ArrowRight: "next" };

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key !== "/") || event.isComposing) return;
  const typing = event.target.matches("input:not([type=checkbox]), select");
  const control = !$("reader").hidden && !typing && $(READING[event.key]);
  if (control && !control.hidden) return control.click();

  const stops = [$("query"), ...$("hits").children];
  const at = stops.findIndex((stop) => stop.contains(event.target));
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const slash = event.key === "/" && !typing;
  const next = slash ? stops[0] : step && at >= 0 && stops[at + step];
  if (!next) return;
  event.preventDefault();
  (next.querySelector(".open") ?? next).focus();
  if (slash) next.select();
}
