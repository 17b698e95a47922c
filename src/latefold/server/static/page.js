// The page's state is its URL's fragment, so a search can be bookmarked, shared and gone back to.

import { call, hasKey, parse, remember } from "./api.js";
import * as filters from "./filters.js";
import { card, element } from "./hits.js";

const $ = (id) => document.getElementById(id);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const milliseconds = (value) => `${value.toFixed(value < 10 ? 1 : 0)} ms`;

const DEEPEST = 1000; // the server's limit on offset + k

let running;

/** `next` is the request for the hits that follow these, if there may be any. */
function show({ cards = [], next, status = "", heading, advice, error = false, locked = false }, append = false) {
  if (!append) {
    for (const image of $("hits").querySelectorAll("img")) URL.revokeObjectURL(image.src);
    $("hits").replaceChildren();
  }
  $("hits").append(...cards);
  $("next").hidden = !next;
  $("next").onclick = () => more(next);
  $("hits").ariaBusy = "false";
  $("status").textContent = status;
  $("legend").hidden = !$("hits").querySelector("mark");
  $("notice").replaceChildren(...(heading ? [element("h2", {}, heading), element("p", {}, advice)] : []));
  $("notice").classList.toggle("error", error);
  $("unlock").hidden = !locked;
  $("search").hidden = locked;
  if (locked) $("key").focus();
}

function failure({ status, message }) {
  if (status === 401) {
    const heading = hasKey() ? "That key was refused" : "This index needs a key";
    return { heading, advice: "Enter the server's LATEFOLD_API_KEY.", error: hasKey(), locked: true };
  }
  const advice = `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
  if (status) return { heading: "That search did not work", advice, error: true };
  return { heading: "The server did not answer", advice: "Check that latefold serve is running, then search again.", error: true };
}

function byVectors({ dim }) {
  const advice = `The server has no model. Paste a query as JSON lists of ${dim} numbers, or restart it with --model.`;
  return { heading: "This index is searched by vectors", advice };
}

function narrow(field, value) {
  if (!filters.read().some((row) => row.join() === [field, "$in", value].join())) filters.add([field, "$in", value]);
  $("query").focus();
  $("search").requestSubmit();
}

/** What to show for the form as it stands. */
async function outcome(signal) {
  const info = await (await call("info", undefined, signal)).json();
  $("about").textContent = [count(info.documents, "document"), info.model].filter(Boolean).join(" · ");
  $("hybrid-option").hidden = !info.hybrid;
  if (!info.documents) return { heading: "This index is empty", advice: "Add files with latefold index, then search." };

  const text = $("query").value;
  const body = { query: text, k: Number($("k").value), offset: 0, where: filters.where() };
  if (info.model) {
    const advice = "Whole questions work best. Press / to type, and ↓ and ↑ to move through the hits.";
    if (!text.trim()) return { heading: `Search ${count(info.documents, "document")}`, advice };
    Object.assign(body, { explain: true, hybrid: info.hybrid && $("hybrid").checked });
  } else {
    $("query").placeholder = "[[0.12, -0.03, …], …]";
    try {
      body.query = JSON.parse(text);
    } catch {
      return byVectors(info);
    }
  }
  return results(body, signal);
}

async function results(body, signal) {
  $("status").textContent = "Searching…";
  const start = performance.now();
  const response = await call("search", body, signal);
  const { hits } = parse(await response.text());
  const stages = [...(response.headers.get("Server-Timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g)];
  const timings = stages.map(([, stage, time]) => ` · ${stage} ${milliseconds(Number(time))}`).join("");
  const offset = body.offset + hits.length;
  const status = `${count(offset, "hit")} in ${milliseconds(performance.now() - start)}${timings}`;
  filters.suggest(hits);
  const next = hits.length === body.k && offset + body.k <= DEEPEST && { ...body, offset };
  const text = typeof body.query === "string" ? body.query : "";
  if (offset) return { status, next, cards: hits.map((hit) => card(hit, text, narrow)) };
  if (body.hybrid && /["“”]/.test(text)) {
    return { status, heading: "No document has the quoted words", advice: "Remove the quotation marks, or any filters." };
  }
  return { status, heading: "No document passes the filters", advice: "Remove one, or check its spelling and letter case." };
}

async function search() {
  running?.abort(); // or a slow answer could replace a later one
  const { signal } = (running = new AbortController());
  document.title = [$("query").value.slice(0, 80), "latefold"].filter(Boolean).join(" · ");
  $("hits").ariaBusy = "true";
  $("next").hidden = true;
  const view = await outcome(signal).catch(failure);
  if (!signal.aborted) show(view);
}

async function more(body) {
  running.abort(); // or a double click would add the same hits twice
  const { signal } = (running = new AbortController());
  const view = await results(body, signal).catch((error) => ({ next: body, status: failure(error).advice }));
  if (signal.aborted) return;
  show(view, true);
  view.cards?.[0]?.focus();
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  $("query").value = state.get("q") ?? "";
  $("k").value = state.get("k");
  $("k").value ||= "10";
  $("hybrid").checked = state.get("hybrid") !== "0";
  filters.clear();
  const values = state.getAll("f");
  while (values.length >= 3) filters.add(values.splice(0, 3));
  return search();
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  const state = new URLSearchParams({ q: $("query").value, k: $("k").value });
  if (!$("hybrid").checked) state.set("hybrid", "0");
  for (const value of filters.read().flat()) state.append("f", value);
  if (location.hash !== `#${state}`) history.pushState(null, "", `#${state}`);
  search();
};
$("k").onchange = $("hybrid").onchange = () => $("search").requestSubmit();
$("add-filter").onclick = () => filters.add().focus();
$("unlock").onsubmit = async (event) => {
  event.preventDefault();
  remember($("key").value.trim());
  await search();
  $("query").focus();
};

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || $("zoom").open) return;
  const stops = [$("query"), ...$("hits").children];
  const at = stops.findIndex((stop) => stop.contains(event.target));
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const slash = event.key === "/" && !event.target.matches("input:not([type=checkbox])");
  const next = slash ? stops[0] : step && at >= 0 && stops[at + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
  if (slash) next.select();
};

onpopstate = restore;
restore();
