// The reading view: a stored document, open at one passage.

import { call, turns } from "./api.js";
import { $, element } from "./dom.js";
import { lines } from "./lines.js";
import { describe } from "./names.js";
import { failure } from "./notices.js";
import { picture } from "./pictures.js";
import { pieces } from "./shading.js";
import { link } from "./state.js";

const nextTurn = turns();

function head(stored) {
  const { title, source, place } = describe(stored);
  $("reader-title").textContent = title;
  Object.assign($("reader-place"), { textContent: place, title: source });
  for (const side of ["previous", "next"]) {
    const id = stored[side];
    Object.assign($(side), { hidden: !id, href: link({ reading: id && { id } }) });
    if (id) $(side).textContent = `${side === "next" ? "Next" : "Previous"} ${id.match(/(\w+)=\d+$/)[1]}`;
  }
}

function body(stored, at, scale) {
  const { id, passages, length } = stored;
  const further = (label, passage) =>
    passage >= 0 && passage < length && element("a", { className: "further", href: link({ reading: { id, passage } }) }, label);
  const all = passages.flatMap((each) =>
    pieces(each, scale).map((piece) => ({ ...piece, focus: length > 1 && each.passage === at && piece.text.trim() })),
  );
  const score = passages[0].explanation?.reduce((sum, match) => sum + match.score, 0);
  return [
    stored.picture && picture({ ...stored, score }, scale),
    further("Earlier in this document", passages[0].passage - 1),
    all.length > 0 && lines(all, describe(stored).type, "document"),
    !all.length && !stored.picture && element("pre", {}, JSON.stringify(stored.metadata, null, 2)),
    further("Later in this document", passages.at(-1).passage + 1),
  ].filter(Boolean);
}

/** Show the start of the passage, unless its closest match would then be out of sight. */
function scrollToPassage() {
  const view = $("reader-body");
  const top = (node) => node.getBoundingClientRect().top - view.getBoundingClientRect().top;
  const first = view.querySelector(".focus") ?? view;
  const weight = (mark) => Number(mark.style.getPropertyValue("--weight"));
  const [best] = [...view.querySelectorAll(first === view ? "mark" : ".focus mark")].sort((a, b) => weight(b) - weight(a));
  if (!view.querySelector(".picture")) view.scrollTop = Math.max(top(first) - 80, best ? top(best) - view.clientHeight * 0.6 : 0);
}

export async function open({ id, passage }, scale) {
  const signal = nextTurn();
  const say = (text) => $("reader-body").replaceChildren(element("p", { className: "place", role: "alert" }, text));
  const focused = $("reader").hidden || $("reader").contains(document.activeElement);
  $("reader").hidden = false;
  $("close").href = link({ reading: null });
  head({ id: "", metadata: {} });
  say("Opening…");
  if (focused) $("reader-body").focus();
  try {
    const stored = await call("documents/read", { id, passage, query: scale.query || undefined }, signal);
    head(stored);
    $("reader-body").replaceChildren(...body(stored, passage, scale));
    scrollToPassage();
  } catch (error) {
    const { heading, advice } = failure(error);
    if (!signal.aborted) say(error.status === 404 ? "This document is no longer in the index." : `${heading}. ${advice}`);
  }
}

export function close() {
  nextTurn();
  $("reader").hidden = true;
}
