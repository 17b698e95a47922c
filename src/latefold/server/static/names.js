// What to call a document, and its place in its file.

export const PARTS = ["page", "slide", "message", "sheet", "row"];

export const asText = (value) => String(value?.rawJSON ?? value);
export const lastPart = (path) => path.split(/[\\/]/).findLast(Boolean) ?? path;

export function describe({ id, metadata }) {
  const source = typeof metadata.source === "string" ? metadata.source : "";
  const isFile = /^(\/|[A-Za-z]:\\)/.test(source) && id.includes(source);
  const title = asText(metadata.title || (isFile ? lastPart(source) : id)).slice(0, 200);
  const file = isFile ? source.split(/[\\/]/).filter(Boolean).slice(-2).join("/") : source;
  const parts = PARTS.filter((part) => metadata[part]).map((part) => `${part} ${asText(metadata[part])}`);
  return {
    title,
    source,
    place: [file, !isFile && title !== id && id, ...parts].filter(Boolean).join(" · "),
    type: typeof metadata.source_type === "string" ? metadata.source_type : "",
  };
}
