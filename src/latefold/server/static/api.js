// Calls to the server. The key lasts as long as the tab, and never goes into a URL.

const TIMEOUT = 30_000; // milliseconds

export const remember = (key) => sessionStorage.setItem("key", key);
export const hasKey = () => sessionStorage.getItem("key") !== null;

/** JSON, in which an integer that a float would round, such as a 64-bit id, keeps its digits in `rawJSON`. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );

/** The reply's JSON, or its blob if it is a picture. An error has the server's `status`, if that answered. */
export async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem("key")}`;
  signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT), signal].filter(Boolean));
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
    throw Object.assign(new Error(detail), { status: response.status });
  }
  return response.headers.get("Content-Type").startsWith("image/") ? response.blob() : parse(await response.text());
}

/** A function that gives a new signal and aborts the last, so that a slow answer cannot replace a later one. */
export function turns() {
  let controller;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
