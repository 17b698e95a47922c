// Calls to the server. The key lasts as long as the tab, and never goes into a URL.

export function remember(key) {
  sessionStorage.setItem("key", key);
}

export const hasKey = () => sessionStorage.getItem("key") !== null;

/** JSON, in which an integer that a float would round, such as a 64-bit id, keeps its digits in `rawJSON`. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );

/** The response. Throws an Error whose `status` is the server's, or undefined if it did not answer. */
export async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem("key")}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(detail), { status: response.status });
}
