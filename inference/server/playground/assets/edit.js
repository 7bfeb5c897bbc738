// The Edit view. A session is an origin and the steps made from it, each with the picture that it gave.
"use strict";

// `history` holds the earlier lists of steps, `shown` what the controls show, and `file` the last upload.
const editing = { origin: null, steps: [], history: [], shown: [], options: {}, file: null, turn: Promise.resolve(), due: 0 };
const latest = (steps) => (steps.at(-1) ?? editing.origin).picture;

// Actions run one after another, since each starts from what the last one made.
function act(action) {
  editing.due += 1;
  setProps("editing", { "aria-busy": "true" });
  editing.turn = editing.turn.then(async () => {
    const problem = await Promise.resolve().then(action).then(() => "", (error) => error.message);
    setProps("edit-error", { children: problem });
    if (--editing.due) return;
    if (editing.origin) showEdit();
    setProps("editing", { "aria-busy": "false" });
  });
}

function beginEditing(makeOrigin) {
  setProps("mode", { value: 1 });
  act(async () => Object.assign(editing, { origin: await makeOrigin(), steps: [], history: [] }));
}

async function fromFile(file, align) {
  const options = align ? { align } : {};
  const answer = await post("v1/edit", { image: file.contents, ...options });
  const call = pythonCall("engine.edit", [JSON.stringify(file.name), '""'], options);
  return { picture: pictureOf(answer, 0), call, file, align };
}

callbacks.upload = (contents, name) => {
  if (!contents) return;
  setProps("upload", { contents: null }); // so that the same file can be chosen again
  beginEditing(async () => {
    if (0.75 * (contents.length - contents.indexOf(",")) > model.uploadBytes + 3) {
      throw new Error(`${name} is over the limit of ${model.uploadBytes.toLocaleString("en")} bytes. Scale it down.`);
    }
    // A colour picture that is not at the generator's size may well be an ordinary photo, with a face somewhere in it.
    const preview = Object.assign(new Image(), { src: contents });
    const isReady = await preview.decode().then(() => preview.width === model.size && preview.height === model.size, () => false);
    const plain = () => fromFile({ contents, name }, false);
    return model.colour && !isReady ? fromFile({ contents, name }, true).catch(plain) : plain();
  });
};

callbacks.align = (chosen) => {
  const { file, align } = editing.origin;
  if (file && align !== chosen.length > 0) beginEditing(() => fromFile(file, !align));
};

// `control` is the attribute that was moved. Moving it again corrects that step, and does not add another.
function step(query, control, value) {
  const options = editing.options;
  act(async () => {
    if (!editing.origin) throw new Error("First click a composed image, or upload a picture.");
    const isAgain = control !== undefined && editing.steps.at(-1)?.control === control;
    await extend(isAgain ? editing.steps.slice(0, -1) : editing.steps, { query, control, value, options });
  });
}

async function extend(earlier, step) {
  const answer = await post("v1/edit", { state: latest(earlier).state, query: step.query, ...step.options });
  editing.history.push(editing.steps);
  editing.steps = [...earlier, { ...step, picture: pictureOf(answer, 0) }];
}

callbacks.set = (values) =>
  model.attributes.forEach((a, index) => {
    const value = values[index];
    if (value === null || value === (editing.shown[index] ?? a.low ?? 0)) return;
    editing.shown[index] = value;
    step(editTerm(a, value), index, value);
  });

callbacks.apply = (_clicks, _submits, query) => void (query.trim() && step(query));

callbacks.adjust = (strength, kept) => {
  const keep = kept.map((index) => model.attributes[index].name);
  const options = { ...(strength !== 1 && { strength }), ...(keep.length && { keep }) };
  if (same(options, editing.options)) return; // `showEdit` moved the control
  editing.options = options;
  // The last edit is known only at this action's turn, since one may be on its way.
  act(() => editing.steps.length && extend(editing.steps.slice(0, -1), { ...editing.steps.at(-1), options }));
};

callbacks.undo = () => act(() => (editing.steps = editing.history.pop() ?? []));

callbacks.download = () =>
  act(async () => {
    const { file, align } = editing.origin;
    const { png, state } = latest(editing.steps);
    const whole = { state, image: file?.contents, align, full_size: true, include_states: false };
    const content = align ? (await post("v1/edit", whole)).images[0] : png;
    setProps("file", { data: { content, base64: true, type: "image/png", filename: "edited.png", at: Date.now() } });
  });

function showEdit() {
  const { origin, steps } = editing;
  const figure = (picture, caption) =>
    element("Figure", [
      element("Figcaption", caption),
      element("Img", null, { src: pictureUrl(picture.png), alt: caption }),
      readingsTable(picture, steps.map((s) => s.query).join(" ")),
    ]);
  const calls = steps.map((s) => pythonCall("engine.edit", ["result", JSON.stringify(s.query)], s.options));
  const lines = [origin.call, ...calls].map((call) => `result = ${call}`);
  setProps("pair", { children: [figure(origin.picture, "Before"), figure(latest(steps), "After")] });
  setProps("steps", { children: steps.map((s) => element("Li", s.query)) });
  setProps("edit-code", { children: pythonProgram([...lines, 'result.save("edited.png")']) });
  setProps("undo", { disabled: !editing.history.length });
  setProps("download", { disabled: false });
  setProps("aligning", { hidden: !(origin.file && model.colour) });
  setProps("align", { value: origin.align ? [0] : [] });

  editing.options = steps.at(-1)?.options ?? editing.options;
  const { strength = 1, keep = [] } = editing.options;
  setProps("strength", { value: strength });
  setProps("keep", { value: keep.map((name) => model.attributes.findIndex((a) => a.name === name)) });
  editing.shown = model.attributes.map((a, index) => {
    const reading = latest(steps).readings[index];
    if (steps.at(-1)?.control === index) return steps.at(-1).value;
    if (a.kind === "continuous") return Math.min(a.high, Math.max(a.low, Number(reading.toFixed(a.digits))));
    return a.kind === "binary" ? Math.round(reading) : a.classes.indexOf(reading);
  });
  editing.shown.forEach((value, index) => setProps({ role: "set", index }, { value }));
}
