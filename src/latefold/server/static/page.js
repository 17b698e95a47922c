// Keep the page in step with its address. Each entry of the history also keeps its place in the list.

import { remember, turns } from "./api.js";
import { $ } from "./dom.js";
import * as filters from "./filters.js";
import { onKey } from "./keys.js";
import * as reader from "./reader.js";
import * as results from "./results.js";
import { current, link } from "./state.js";

const nextTurn = turns();
let listed; // the address of the search whose hits are on show
let searching; // settles when they are
let settled = false;

function savePlace() {
  if (settled) history.replaceState({ shown: results.shown(), scroll: scrollY }, "");
}

async function render({ afresh = false } = {}) {
  const [signal, state, place] = [nextTurn(), current(), history.state];
  const isNew = afresh || listed !== link({ reading: null });
  settled = false;
  if (isNew) {
    listed = link({ reading: null });
    document.title = [state.query.slice(0, 80), "latefold"].filter(Boolean).join(" · ");
    $("query").value = state.query;
    $("hybrid").checked = state.hybrid;
    filters.show(state.filters);
    reader.close();
    searching = results.search(state, place?.shown);
  }
  await searching;
  if (signal.aborted) return;

  const cards = [...$("hits").children];
  const before = cards.find((card) => card.ariaCurrent);
  const chosen = state.reading && (cards.find((card) => card.dataset.id === state.reading.id) ?? before);
  for (const card of cards) card.ariaCurrent = card === chosen ? "true" : null;
  if (state.reading && $("unlock").hidden) reader.open(state.reading, results.scale);
  else reader.close();
  if (!state.reading) before?.querySelector(".open").focus({ preventScroll: true });
  if (place) scrollTo(0, place.scroll);
  else (chosen || before)?.scrollIntoView({ block: "nearest" });
  settled = true;
  savePlace();
}

function go(address, options) {
  savePlace();
  if (address === link({})) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  render(options);
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  const all = filters.distinct([...current().filters, ...filters.takeRows()]);
  go(link({ query: $("query").value, hybrid: $("hybrid").checked, filters: all, reading: null }), { afresh: true });
};
$("unlock").onsubmit = async (event) => {
  event.preventDefault();
  remember($("key").value.trim());
  $("key").value = "";
  await render({ afresh: true });
  if ($("reader").hidden) $("query").focus();
};
$("hybrid").onchange = () => $("search").requestSubmit();
$("add-filter").onclick = filters.addRow;
$("more").onclick = () => results.more().then(savePlace);
const wide = matchMedia("(min-width: 56rem)"); // then the facets stand beside the list, and need no folding
const fold = () => ($("facets").open = wide.matches);
wide.onchange = fold;

document.onclick = (event) => {
  const target = event.target.closest("a[href^='#']");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  fold();
  go(target.hash);
};
document.onkeydown = onKey;
document.onscrollend = savePlace;
history.scrollRestoration = "manual";
onpopstate = () => render();
fold();
render();
