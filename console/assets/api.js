// Requests to the server that served the page, and the hiding of credentials.

const TOKEN = "fulmen-token";
const HIDDEN = "*********(redacted)";

export const about = await (await fetch("console/about.json")).json();

/** It lasts as long as the tab, and no other site's request can carry it. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  clear: () => sessionStorage.removeItem(TOKEN),
};

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function send(method, path, { body, headers } = {}) {
  const sent = { ...headers };
  if (token.get()) sent.authorization = `Bearer ${token.get()}`;
  if (body && !sent["content-type"]) sent["content-type"] = "application/json";
  const response = await fetch(path, { method, body, headers: sent }).catch(() => {
    throw new Refusal(0, "The server does not answer.");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new Refusal(response.status, reply?.error?.message ?? `The server answered with status ${response.status}.`);
}

export const call = async (method, path, body) => (await send(method, path, { body: JSON.stringify(body) })).json();

export const get = (path) => call("GET", path);

/** Nothing where the server has no such thing. */
export const optional = (request) => request.catch((error) => (error.status === 404 ? null : Promise.reject(error)));

/** A template tag whose values each stay one part of the URL. */
export const url = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

const secret = new RegExp(about.secret, "i");
const rules = about.rules.map((rule) => new RegExp(rule, "gi"));

const hide = (_, before, after) => before + HIDDEN + (typeof after === "string" ? after : "");

export const redact = (text) => rules.reduce((shown, rule) => shown.replace(rule, hide), text);

export const redactValue = (key, value) => (secret.test(key) ? HIDDEN : redact(value));

/** An argument is hidden also if the one before it names a credential. */
export const redactArguments = (list) =>
  list.map((value, index) => redactValue(/^-[^=]*$/.test(list[index - 1]) ? list[index - 1] : "", value));
