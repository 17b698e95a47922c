// Run a search, and list its hits a page at a time.

import { call, turns } from "./api.js";
import { card } from "./card.js";
import { $, count } from "./dom.js";
import * as facets from "./facets.js";
import { where } from "./filters.js";
import * as notices from "./notices.js";
import { scaleOf } from "./shading.js";

const PAGE = 10;
const DEEPEST = 1000; // the server's limit on offset + k

const nextTurn = turns();
let request; // of the hits on show

/** What the hits on show are shaded against. */
export let scale;

export const shown = () => $("hits").children.length;

/** The search to send, or else a notice of why there is none. */
function prepare({ query, hybrid, filters }, info) {
  if (!info.documents) return { notice: notices.EMPTY };
  const body = { k: PAGE, where: where(filters) };
  $("query").placeholder = info.model ? "Ask a question" : "[[0.12, -0.03, …], …]";
  if (info.model && !query.trim()) return { notice: notices.welcome(count(info.documents, "document")) };
  if (info.model) return { body: { ...body, query, explain: true, hybrid: info.hybrid && hybrid } };
  try {
    return { body: { ...body, query: JSON.parse(query) } };
  } catch {
    return { notice: notices.byVectors(info.dim) };
  }
}

/** Add the next page of hits, and return their cards. */
async function extend(signal) {
  const [start, offset] = [performance.now(), shown()];
  const { hits } = await call("search", { ...request, offset }, signal);
  if (!offset) scale = scaleOf(request.explain ? request.query : "", hits);
  const cards = hits.map((hit) => card(hit, scale));
  $("hits").append(...cards);
  $("status").textContent = `${count(shown(), "hit")} in ${Math.round(performance.now() - start)} ms`;
  $("legend").hidden = !$("hits").querySelector("mark");
  $("more").hidden = hits.length < PAGE || shown() + PAGE > DEEPEST;
  return cards;
}

/** Search afresh, for at least so many hits. */
export async function search(state, least = 0) {
  const signal = nextTurn();
  scale = scaleOf("", []);
  $("hits").replaceChildren();
  $("notice").replaceChildren();
  facets.suspend();
  $("more").hidden = $("legend").hidden = true;
  $("status").textContent = state.query.trim() ? "Searching…" : "";
  try {
    const info = await call("info", undefined, signal);
    $("about").textContent = [count(info.documents, "document"), info.model].filter(Boolean).join(" · ");
    $("hybrid-option").hidden = !info.hybrid;
    const { body, notice } = prepare(state, info);
    notices.show(notice);
    if (body) {
      request = body;
      do await extend(signal);
      while (shown() < least && !$("more").hidden);
      if (!shown()) notices.show(notices.nothing(body));
    } else $("status").textContent = "";
    facets.show(state.filters, info.documents); // last, so that counting does not hold up the hits
  } catch (error) {
    if (signal.aborted) return;
    $("status").textContent = "";
    facets.hide();
    notices.show(notices.failure(error));
  }
}

export async function more() {
  const signal = nextTurn(); // or a double click would add the same hits twice
  try {
    (await extend(signal))[0]?.querySelector(".open").focus();
    notices.show();
  } catch (error) {
    if (!signal.aborted) notices.show(notices.failure(error));
  }
}
