// One hit's card.

import { element } from "./dom.js";
import { isOwn } from "./facets.js";
import { narrowed } from "./filters.js";
import { lines } from "./lines.js";
import { asText, describe, PARTS } from "./names.js";
import { picture } from "./pictures.js";
import { pieces, snippet } from "./shading.js";
import { link } from "./state.js";

const TAGS = 6;

function tags({ id, metadata }, source) {
  const tag = (label, field, value) =>
    element("a", { href: narrowed([field, "$in", value]), title: "Show only these" }, label);
  const own = Object.entries(metadata)
    .filter(([field]) => isOwn(field))
    .flatMap(([field, values]) => [values].flat().map((value) => [field, value?.rawJSON ?? value]))
    .filter(([, value]) => typeof value !== "object" && value !== "")
    .slice(0, TAGS)
    .map(([field, value]) => tag(`${field}: ${value}`, field, asText(value)));
  const isPart = source && (id.includes(source) ? PARTS.some((part) => metadata[part]) : metadata.source_name);
  return element("div", { className: "tags" }, isPart && tag("Only this file", "source", source), ...own);
}

export function card(hit, scale) {
  const { title, source, place, type } = describe(hit);
  const open = element("a", { className: "open", href: link({ reading: hit }) }, title);
  const bar = element("meter", { max: scale.score, value: hit.score, ariaHidden: "true" });
  const score = element("span", { className: "score", title: "Score" }, bar, hit.score.toPrecision(4));
  const text = hit.text && lines(snippet(pieces(hit, scale)), type, "passage");
  const titles = [...(text ? text.querySelectorAll(".title") : [])].map((line) => line.textContent);
  const path = hit.headings.filter((heading) => !titles.includes(heading)).join(" › ");
  const body = element(
    "div",
    { className: "body" },
    element("div", { className: "heading" }, element("h2", { dir: "auto" }, open), score),
    element("p", { className: "place", title: source }, type && element("b", {}, type), place),
    path && element("p", { className: "path", dir: "auto" }, path),
    text,
    tags(hit, source),
  );
  const item = element("li", { className: "hit" }, hit.heatmap && picture(hit, scale), body);
  item.dataset.id = hit.id;
  item.onclick = (event) => event.target.closest("a") || !getSelection().isCollapsed || open.click();
  return item;
}
