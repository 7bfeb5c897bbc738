// The Compose view.
"use strict";

// `wanted` is what the controls show, and `pictures` is the gallery, which `call` makes in Python.
const composing = { wanted: [], settings: {}, pictures: [], call: "", request: null };

callbacks.start = (known) => {
  Object.assign(model, known);
  composing.wanted = model.attributes.map(anyValue);
  composing.settings = { num_images: model.count, seed: 0 };
  compose("");
};

callbacks.want = (values, query) => {
  const moved = model.attributes.filter((_, index) => !same(values[index], composing.wanted[index]));
  if (!moved.length) return; // `compose` moved the control
  for (const a of moved) query = rewritten(query, a, values[model.attributes.indexOf(a)]);
  composing.wanted = values;
  setProps("query", { value: query });
  compose(query);
};

callbacks.compose = (_clicks, _submits, query) => {
  model.attributes.forEach((a, index) => {
    composing.wanted[index] = valueIn(query, a);
    setProps({ role: "want", index }, { value: composing.wanted[index] });
  });
  compose(query);
};

callbacks.settings = (count, seed, scale, query) => {
  // JavaScript would round a longer number, so the server gets it as text, and says what a seed must be.
  const number = /^\d+$/.test(seed.trim()) && Number.isSafeInteger(Number(seed)) ? Number(seed) : seed;
  composing.settings = { num_images: count, seed: number, ...(scale !== 1 && { guidance_scale: scale }) };
  compose(query);
};

callbacks.shuffle = () => setProps("seed", { value: String(Math.floor(Math.random() * 1e6)) });

callbacks.pick = () => {
  const { triggered, triggered_id } = dash_clientside.callback_context;
  if (triggered.length !== 1 || !triggered[0].value) return; // a new gallery
  const row = triggered_id.index;
  const origin = { picture: composing.pictures[row], call: `${composing.call}[${row}]` };
  beginEditing(() => origin); // by its turn, the gallery may be another
};

async function compose(query) {
  composing.request?.abort();
  const request = (composing.request = new AbortController());
  const settings = composing.settings;
  setProps("composing", { "aria-busy": "true" });
  try {
    const answer = await post("v1/compose", { query, ...settings, include_states: true }, request.signal);
    composing.pictures = answer.images.map((_, row) => pictureOf(answer, row));
    composing.call = pythonCall("engine.compose", [JSON.stringify(query)], settings);
    setProps("gallery", { children: composing.pictures.map((picture, row) => card(picture, row, query)) });
    setProps("compose-code", { children: pythonProgram([`result = ${composing.call}`, 'result.save("composed.png")']) });
    setProps("compose-error", { children: "" });
  } catch (error) {
    if (request.signal.aborted) return;
    setProps("compose-error", { children: error.message });
  }
  setProps("composing", { "aria-busy": "false" });
}

function card(picture, index, query) {
  const children = [
    element("Img", null, { src: pictureUrl(picture.png), alt: `Edit image ${index + 1}` }),
    readingsTable(picture, query),
    element("Span", `seed ${picture.seed}`, { className: "seed" }),
  ];
  return element("Button", children, { id: { role: "card", index }, className: "card", n_clicks: 0 });
}
