// Requests to pbspy web, under the token that this tab keeps.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  forget: () => sessionStorage.removeItem("token"),
};

export class Refusal extends Error {
  constructor(status, problem) {
    super([problem.error, problem.hint].filter(Boolean).join(": "));
    this.status = status;
  }
}

async function send(path, options) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${token.get()}` } });
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json().catch(() => ({ error: response.statusText })));
}

export async function get(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return (await send(`${path}?${query}`)).json();
}

export const act = (method, path) => send(path, { method });

export const jobPath = (id) => `api/v1/jobs/${encodeURIComponent(id)}`;

// Calls `onEvents` whenever some arrive, until the stream ends. EventSource cannot send a token.
export async function follow(onEvents, signal) {
  const reader = (await send("api/v1/events", { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    if (part.value.includes("event:")) onEvents();
  }
}
