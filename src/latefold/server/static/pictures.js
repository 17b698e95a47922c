// A page's picture, under its heat map.

import { call } from "./api.js";
import { element } from "./dom.js";

function tint(heatmap, strength) {
  const canvas = element("canvas", { width: heatmap[0].length, height: heatmap.length });
  const context = canvas.getContext("2d");
  heatmap.forEach((row, y) =>
    row.forEach((heat, x) => {
      context.fillStyle = `rgb(255 ${200 - 110 * heat} 0 / ${0.85 * heat})`;
      context.fillRect(x, y, 1, 1);
    }),
  );
  canvas.style.opacity = strength;
  return canvas;
}

/** Each map runs from 0 to 1, so it is faded by how far the page's score is from the list's best. */
export function picture({ id, heatmap, score }, scale) {
  const frame = element("span", { className: "picture" });
  const strength = scale.score > 0 ? Math.min(Math.max(score / scale.score, 0), 1) ** 3 : 1;
  call(`thumbnail?${new URLSearchParams({ id })}`) // an <img> could not send the key
    .then((blob) => {
      const src = URL.createObjectURL(blob);
      const image = element("img", { src, alt: "The page, tinted where it matches", onload: () => URL.revokeObjectURL(src) });
      frame.append(image, heatmap ? tint(heatmap, strength) : "");
    })
    .catch(() => frame.append("The picture did not load."));
  return frame;
}
