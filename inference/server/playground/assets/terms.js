// Between the controls' values and the terms of a query. What a query means is for the server to say.
"use strict";

const ANY = 2; // a switch's position after no and yes
const anyValue = (a) => (a.kind === "binary" ? ANY : a.kind === "continuous" ? [a.low, a.high] : []);

// "" where the control asks for nothing.
function wantedTerm(a, value) {
  if (a.kind === "binary") return [`~${a.spelt}`, a.spelt, ""][value];
  if (a.kind === "categorical") {
    const chosen = a.spellings.filter((_, index) => value?.includes(index));
    return chosen.length > 1 ? `${a.spelt} in (${chosen.join(", ")})` : chosen.length ? `${a.spelt} == ${chosen[0]}` : "";
  }
  const [low, high] = value;
  if (low === high) return `${a.spelt} == ${low}`;
  if (low > a.low && high < a.high) return `${low} < ${a.spelt} < ${high}`;
  return low > a.low ? `${a.spelt} > ${low}` : high < a.high ? `${a.spelt} < ${high}` : "";
}

function editTerm(a, value) {
  if (a.kind !== "continuous") return wantedTerm(a, a.kind === "binary" ? value : [value]);
  // `==` allows the attribute's whole tolerance, within which the slider would seem to do nothing.
  const slack = Math.max(a.step, Math.min(a.tolerance, (a.high - a.low) / 50));
  const [low, high] = [value - slack, value + slack].map((end) => Number(end.toFixed(a.digits)));
  return `${low} < ${a.spelt} < ${high}`;
}

const tokensOf = (text) => text.match(/"(?:[^"\\]|\\.)*"|'[^']*'|&&?|[|()[\]{},<>=~]|[^\s&|()[\]{},<>=~"]+|[^]/g) ?? [];
const wordsOf = (text) => tokensOf(text).filter((token) => token.trim());

// The value with which the control would write this very term, if there is one.
function valueFor(a, term) {
  const words = wordsOf(term);
  const numbers = words.map(Number).filter((x) => a.low <= x && x <= a.high);
  const [first, last] = [numbers[0], numbers.at(-1)];
  const guesses = {
    binary: () => [0, 1],
    categorical: () => [a.spellings.flatMap((spelling, index) => (words.slice(1).includes(spelling) ? [index] : []))],
    continuous: () => (numbers.length ? [[first, a.high], [a.low, first], [first, last]] : []),
  }[a.kind]();
  return guesses.find((guess) => same(wordsOf(wantedTerm(a, guess)), words));
}

// The parts that must all hold. A query whose outermost operator is an OR is one part, in brackets.
function partsOf(query) {
  const parts = [""];
  let depth = 0;
  for (const token of tokensOf(query)) {
    depth += /^[([{]$/.test(token) - /^[)\]}]$/.test(token);
    if (!depth && /^(\||or)$/i.test(token)) return [`(${query.trim()})`];
    if (!depth && /^(&&?|and)$/i.test(token)) parts.push("");
    else parts[parts.length - 1] += token;
  }
  return parts.map((part) => part.trim()).filter(Boolean);
}

// The query with one control's term replaced. Whatever else was typed stays.
function rewritten(query, a, value) {
  const parts = partsOf(query);
  const at = parts.findIndex((part) => valueFor(a, part) !== undefined);
  const others = parts.filter((part) => valueFor(a, part) === undefined);
  others.splice(at < 0 ? others.length : at, 0, wantedTerm(a, value));
  return others.filter(Boolean).join(" & ");
}

const valueIn = (query, a) => partsOf(query).map((part) => valueFor(a, part)).find((x) => x !== undefined) ?? anyValue(a);
