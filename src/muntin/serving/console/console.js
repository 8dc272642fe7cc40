import { drawGraph, element } from "./graph.js";

const REFRESH_MS = 2000;
const BEHIND_SECONDS = 60;
const byId = (id) => document.getElementById(id);

// Kept in memory only: never in the page, its address or the browser's storage.
let token = "";

// Exact sums can pass 2^53, so their digits are kept as they came.
const exactly = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value;

async function call(path, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  const answer = JSON.parse(await response.text(), exactly);
  if (!response.ok) throw new Error(answer.error, { cause: answer.kind });
  return answer;
}

function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const seconds = (lag) => (lag < 1 ? `${Math.round(lag * 1000)} ms` : `${lag.toFixed(1)} s`);
const pill = (text) => element("span", text === "ready" ? "pill good" : "pill", text);
const tidy = (_, value) => (typeof value === "number" && !Number.isInteger(value) ? +value.toPrecision(10) : value);

function showFeatures(features) {
  const rows = features.map((feature) => {
    const value = element("code", "");
    const row = element(
      "tr",
      "",
      element("td", "", element("code", "name", feature.name), element("small", "", feature.description)),
      element("td", "muted", element("code", "", feature.definition)),
      element("td", "muted", feature.type),
      element("td", "number value", value),
    );
    return { ...feature, row, value };
  });
  byId("feature-count").textContent = rows.length;
  byId("features").replaceChildren(...rows.map(({ row }) => row));
  byId("filter").oninput = ({ target }) => {
    for (const { row } of rows) row.hidden = !row.textContent.toLowerCase().includes(target.value.toLowerCase());
  };
  return rows;
}

function offerLookup(columns, features) {
  const inputs = Object.entries(columns).map(([name, type]) => {
    const input = Object.assign(element("input", ""), { placeholder: type ?? "" });
    byId("at-field").before(element("label", "", name, input));
    return [name, input];
  });
  byId("lookup").onsubmit = async (event) => {
    event.preventDefault();
    const given = new Map(inputs.filter(([, input]) => input.value).map(([name, input]) => [name, input.value]));
    const asked = features.filter((feature) => feature.columns.every((column) => given.has(column)));
    for (const { value } of features) value.textContent = "";
    byId("lookup-error").textContent = asked.length ? "" : "Fill in the key of an entity.";
    try {
      const at = byId("at").value.trim() || null;
      const body = { rows: [Object.fromEntries(given)], features: asked.map(({ name }) => name), at };
      const [values] = (await call("v1/features", body)).rows;
      for (const { name, value } of asked) value.textContent = JSON.stringify(values[name], tidy);
    } catch (error) {
      byId("lookup-error").textContent = error.message;
    }
  };
}

function showStatus({ partitions, dead_letters }) {
  const rows = partitions.map(({ number, owner, phase, bytes: size, lag_seconds: lag }) =>
    element(
      "tr",
      "",
      element("td", "", number),
      element("td", "muted", owner?.replace("http://", "") ?? (lag === null ? "" : "here")),
      element("td", "", pill(phase)),
      element("td", "number muted", size === null ? "" : bytes(size)),
      element("td", lag > BEHIND_SECONDS ? "number behind" : "number", lag === null ? "" : seconds(lag)),
    ),
  );
  byId("partitions").replaceChildren(...rows);
  const letters = dead_letters.map(({ time, source, origin, cause }) =>
    element("li", "", cause, element("small", "", `${new Date(time * 1000).toLocaleString()} · ${source} · ${origin}`)),
  );
  byId("dead-letters").replaceChildren(...(letters.length ? letters : [element("li", "muted", "None.")]));
}

function showHealth(text) {
  byId("health").replaceWith(Object.assign(pill(text), { id: "health", role: "status" }));
}

async function watch() {
  try {
    const status = await call("v1/status");
    showStatus(status);
    showHealth(status.ready ? "ready" : "not ready");
  } catch {
    showHealth("unreachable");
  }
  setTimeout(watch, REFRESH_MS);
}

async function start() {
  try {
    const catalog = await call("v1/catalog");
    document.title = `${catalog.pipeline} · Muntin`;
    byId("pipeline").textContent = catalog.pipeline;
    byId("login").hidden = true;
    document.querySelector("main").hidden = false;
    drawGraph(byId("graph"), catalog.graph);
    offerLookup(catalog.columns, showFeatures(catalog.features));
    watch();
  } catch (error) {
    if (error.cause !== "unauthorized") return showHealth(error.message);
    byId("login").hidden = false;
    byId("login-error").textContent = token ? "That is not this server's token." : "";
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token").value = "";
  start();
};

start();
