// Lay pieces of text out line by line, each in its own direction. Markdown's headings and tables are styled.

import { element } from "./dom.js";
import { isBreak } from "./shading.js";

const MARKDOWN = /^(|[qr]?md|markdown|mdx|[xm]?html?|mht|doc[xm]?|ppt[xm]?|ppsx|od[tp]|epub|eml|mbox|ipynb|rst|rtf)$/; // types stored as Markdown
const PROSE = /^(txt|text|pdf|csv|tsv|xlsx?|xls[mb]|ods|jsonl?|parquet)$/;

const isCode = (type) => !MARKDOWN.test(type) && !PROSE.test(type);

function split(pieces, isEnd) {
  const parts = [[]];
  pieces.forEach((piece, at) => (isEnd(piece, pieces[at - 1]) ? parts.push([]) : parts.at(-1).push(piece)));
  return parts;
}

function fill(node, pieces) {
  for (const { text, weight, title } of pieces) {
    const mark = weight > 0 && element("mark", { title }, text);
    if (mark) mark.style.setProperty("--weight", weight.toFixed(3));
    node.append(mark || text);
  }
  node.normalize();
  node.classList.toggle("focus", pieces.some((piece) => piece.focus));
  return node;
}

const block = (tag, className, pieces) => fill(element(tag, { className, dir: "auto" }), pieces);

function row(line) {
  const cells = split(line, (piece, before) => piece.text === "|" && before?.text !== "\\").slice(1);
  if (!cells.at(-1).length) cells.pop();
  return element("tr", {}, ...cells.map((cell) => block("td", "", cell)));
}

/** An element that holds the lines. Those with a piece that has `focus` get that class. */
export function lines(pieces, type, className) {
  const [root, markdown] = [element("div", { className: `text ${className}` }), MARKDOWN.test(type)];
  let [fenced, table] = [false, null];
  for (const line of split(pieces, isBreak)) {
    const text = line.map((piece) => piece.text).join("");
    const [fence, styled] = [markdown && /^\s*(```|~~~)/.test(text), markdown && !fenced];
    const level = styled && text.match(/^(#{1,6}) /)?.[1].length;
    if (styled && text.startsWith("|")) {
      table ??= root.appendChild(element("table"));
      if (!/^[|:\s]*---[-|:\s]*$/.test(text)) table.append(row(line));
      if (line.some((piece) => piece.focus)) table.classList.add("focus");
      continue;
    }
    table = null;
    if (fence) fenced = !fenced;
    else if (level) root.append(block("p", `title level-${level}`, line.slice(level + 1)));
    else root.append(block("p", fenced || isCode(type) ? "code" : text.trim() ? "" : "blank", line));
  }
  return root;
}
