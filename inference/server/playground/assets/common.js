// What both views share. Dash loads these files in alphabetical order, into one scope.
"use strict";

// The callbacks that __init__.py names.
const callbacks = ((window.dash_clientside ??= {}).playground = {});
// The bundle's attributes, as controls.py describes them, and the page's settings.
const model = {};
const MAX_READINGS = 8;

const setProps = (id, props) => dash_clientside.set_props(id, props);
const element = (type, children, props) => ({ namespace: "dash_html_components", type, props: { children, ...props } });
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const pictureUrl = (png) => `data:image/png;base64,${png}`;

callbacks.mode = (mode) => {
  setProps("composing", { hidden: mode !== 0 });
  setProps("editing", { hidden: mode !== 1 });
};

async function post(path, body, signal) {
  // Not relative to the page's address as typed, since fetch refuses one that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new Error(problem.detail);
}

// One image of an answer.
const pictureOf = (answer, row) => ({
  png: answer.images[row],
  seed: answer.seeds[row],
  state: answer.states[row],
  readings: model.attributes.map((attribute) => answer.attributes[attribute.name][row]),
});

function readingText(attribute, value) {
  if (attribute.kind === "binary") return `${value >= 0.5 ? "yes" : "no"} ${Math.round(100 * Math.max(value, 1 - value))}%`;
  return attribute.kind === "continuous" ? value.toFixed(attribute.digits).replace(/^-(?=[0.]+$)/, "") : value;
}

// The readings as two columns of lines, since Dash renders hundreds of small components slowly. Where there are too
// many, those that the query names come first, and the tooltip has them all.
function readingsTable(picture, query) {
  const words = wordsOf(query);
  const rows = model.attributes.map((a, index) => [a.name, readingText(a, picture.readings[index]), words.includes(a.spelt)]);
  const shown = rows.length > MAX_READINGS ? rows.toSorted((a, b) => b[2] - a[2]).slice(0, MAX_READINGS) : rows;
  const column = (at) => element("Span", shown.map((row) => row[at].replace(/\s+/g, " ")).join("\n"));
  const title = rows.map(([name, value]) => `${name}: ${value}`).join("\n");
  return element("Span", [column(0), column(1)], { className: "readings", title });
}

// A call in Python, of whose literals JSON's strings, numbers and lists are a part.
function pythonCall(name, positional, options) {
  const literal = (value) => (value === true ? "True" : JSON.stringify(value));
  const named = Object.entries(options).map(([key, value]) => `${key}=${literal(value)}`);
  return `${name}(${[...positional, ...named].join(", ")})`;
}

const pythonProgram = (lines) => ["from inference import Engine", "", `engine = ${model.engine}`, ...lines].join("\n");
