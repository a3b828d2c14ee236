"use strict";
// Users' text is only ever set as textContent or as a value, so it stays text.
const byId = id => document.getElementById(id);
const { key, images, tags, earlier } = JSON.parse(byId("data").textContent);
const storageKey = `distlda-review-${key}`, grid = byId("grid");
const pairOf = (image, tag) => JSON.stringify([image, tag]);
const count = number => number.toLocaleString("en");

// Each step is a list of [image, tag, verdict], where null takes a verdict back. Undo drops a step.
let steps = [], verdicts = new Map(), shownTag = 0, cursor = 0, isKept = true;

function restore() {
  try {
    const kept = JSON.parse(localStorage.getItem(storageKey)) ?? { steps: [] };
    steps = kept.steps;
    return Math.max(0, tags.findIndex(tag => tag.name === kept.tag));
  } catch {
    isKept = false;
    return 0;
  }
}

function keep() {
  try {
    localStorage.setItem(storageKey, JSON.stringify({ steps, tag: tags[shownTag]?.name }));
  } catch {
    isKept = false;
  }
}

function replay() {
  verdicts = new Map();
  for (const [image, tag, verdict] of [...earlier, ...steps.flat()]) {
    // Deleted first, so that the latest verdict is the last row of the saved file.
    verdicts.delete(pairOf(image, tag));
    if (verdict !== null) verdicts.set(pairOf(image, tag), [image, tag, verdict]);
  }
}

const items = () => tags[shownTag]?.items ?? [];
const imageAt = at => images[items()[at][0]][0];
const verdictOf = (image, tag) => verdicts.get(pairOf(image, tag))?.[2];
const verdictAt = at => verdictOf(imageAt(at), tags[shownTag].name);

function apply(step) {
  if (step.length) steps.push(step);
  replay();
  keep();
  paint();
}

function rule(at, verdict) {
  if (items()[at]) apply([[imageAt(at), tags[shownTag].name, verdict]]);
}

function ruleOnOpen(from, to, verdict) {
  const open = [...items().keys()].slice(from, to).filter(at => verdictAt(at) === undefined);
  apply(open.map(at => [imageAt(at), tags[shownTag].name, verdict]));
}

function undo() {
  const [image, name] = steps.pop()?.[0] ?? [];
  apply([]);
  const tag = tags.findIndex(tag => tag.name === name && tag.items.some(([at]) => images[at][0] === image));
  if (tag >= 0 && tag !== shownTag) showTag(tag);
  const at = items().findIndex(([at]) => images[at][0] === image);
  if (at >= 0) moveTo(at);
}

function save() {
  // A spreadsheet would run a cell that starts like a formula. distlda takes the apostrophe off.
  const cell = text => `"${text.replace(/^('*[=+\-@\t\r])/, "'$1").replaceAll('"', '""')}"`;
  const rows = [...verdicts.values()].map(([image, tag, yes]) => `${cell(image)},${cell(tag)},${yes ? "yes" : "no"}\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["image,tag,verdict\n", ...rows], { type: "text/csv" }));
  link.download = "decisions.csv";
  link.click();
}

function showTag(at) {
  if (!tags[at]) return paint();
  shownTag = at;
  const { name, total } = tags[at];
  byId("tag").textContent = name;
  const given = items().filter(([, , isGiven]) => isGiven).length;
  const which = total > given ? `The ${count(given)} most doubtful of ${count(total)}` : count(total);
  const others = given < items().length ? ", and pictures that almost got this tag" : "";
  byId("about").textContent = `${which} suggestion${total === 1 ? "" : "s"}${others}, from the lowest score up.`;
  grid.replaceChildren(...items().map(makeCard));
  grid.scrollTop = 0;
  tagButtons[at].scrollIntoView({ block: "nearest" });
  moveTo(Math.max(0, items().findIndex((_, at) => verdictAt(at) === undefined)));
}

function makeCard([image, score, isGiven], at) {
  const card = byId("card").content.firstChild.cloneNode(true), [name, picture] = images[image];
  const img = card.querySelector("img");
  if (picture) img.src = `data:image/jpeg;base64,${picture}`;
  else img.replaceWith(Object.assign(document.createElement("div"), { className: "blank" }));
  card.title = card.querySelector("small").textContent = name;
  card.querySelector("b").textContent = score.toFixed(2);
  if (!isGiven) card.querySelector(".near").hidden = false;
  card.onclick = ({ target }) => {
    cursor = at;
    if (!target.matches("button")) return paint();
    const verdict = target.matches(".accept");
    rule(at, verdictAt(at) === verdict ? null : verdict);
  };
  return card;
}

function moveTo(at) {
  cursor = Math.max(0, Math.min(at, items().length - 1));
  paint();
  grid.children[cursor]?.scrollIntoView({ block: "nearest" });
}

function paint() {
  const accepted = new Map();
  for (const [image, tag, yes] of verdicts.values()) {
    if (yes && tag !== tags[shownTag]?.name) accepted.set(image, [...(accepted.get(image) ?? []), `+ ${tag}`]);
  }
  [...grid.children].forEach((card, at) => {
    const verdict = verdictAt(at);
    card.className = verdict === undefined ? "" : verdict ? "yes" : "no";
    card.ariaCurrent = at === cursor;
    card.querySelector(".accept").ariaPressed = verdict === true;
    card.querySelector(".reject").ariaPressed = verdict === false;
    card.querySelector(".added").textContent = accepted.get(imageAt(at))?.join(" ") ?? "";
  });
  tags.forEach((tag, at) => {
    const done = tag.items.filter(([image]) => verdictOf(images[image][0], tag.name) !== undefined).length;
    tagButtons[at].ariaCurrent = at === shownTag;
    tagButtons[at].className = done === tag.items.length ? "done" : "";
    tagButtons[at].lastChild.textContent = `${done}/${tag.items.length}`;
  });
  const score = items()[cursor]?.[1].toFixed(2) ?? "here";
  byId("above").textContent = `Accept all from ${score} up`;
  byId("below").textContent = `Reject all from ${score} down`;
  byId("undo").disabled = !steps.length;
  const warning = isKept ? "" : ". This browser cannot keep them, so save before you leave.";
  byId("status").textContent = `${count(verdicts.size)} verdict${verdicts.size === 1 ? "" : "s"}${warning}`;
}

const tagButtons = tags.map((tag, at) => {
  const button = document.createElement("button");
  button.append(document.createElement("bdi"), document.createElement("small"));
  button.firstChild.textContent = tag.name;
  button.onclick = () => { showTag(at); keep(); };
  document.querySelector("nav").append(button);
  byId("known").append(new Option("", tag.name));
  return button;
});

const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;
const keys = {
  y: () => { rule(cursor, true); moveTo(cursor + 1); },
  n: () => { rule(cursor, false); moveTo(cursor + 1); },
  Y: () => ruleOnOpen(cursor, undefined, true),
  N: () => ruleOnOpen(0, cursor + 1, false),
  ArrowLeft: () => moveTo(cursor - 1),
  ArrowRight: () => moveTo(cursor + 1),
  ArrowUp: () => moveTo(cursor - columns()),
  ArrowDown: () => moveTo(cursor + columns()),
  "[": () => tagButtons[shownTag - 1]?.click(),
  "]": () => tagButtons[shownTag + 1]?.click(),
  t: () => byId("new").focus(),
  u: undo,
  s: save,
};
document.onkeydown = event => {
  if (event.target.matches("input")) return event.key === "Escape" ? event.target.blur() : undefined;
  // Caps Lock must not turn one verdict into many.
  const name = event.key?.length === 1 && !event.shiftKey ? event.key.toLowerCase() : event.key;
  const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey;
  const action = isCommand ? { z: undo, s: save }[name] : event.altKey && name.length > 1 ? null : keys[name];
  if (action) {
    event.preventDefault();
    action();
  }
};
document.querySelector("form").onsubmit = event => {
  event.preventDefault();
  const typed = byId("new").value.trim().replace(/\s+/g, " ");
  const tag = tags.find(tag => tag.name.toLowerCase() === typed.toLowerCase())?.name ?? typed;
  if (tag && items().length) apply([[imageAt(cursor), tag, true]]);
  byId("new").value = "";
  byId("new").blur();
};
byId("find").oninput = ({ target }) => {
  tags.forEach((tag, at) => { tagButtons[at].hidden = !tag.name.toLowerCase().includes(target.value.toLowerCase()); });
};
Object.assign(byId("above"), { onclick: keys.Y, disabled: !tags.length });
Object.assign(byId("below"), { onclick: keys.N, disabled: !tags.length });
byId("undo").onclick = undo;
byId("save").onclick = save;
// Another tab on the same result must not overwrite this one's work, nor this one that.
addEventListener("storage", () => { restore(); replay(); paint(); });
addEventListener("beforeunload", event => { if (!isKept && steps.length) event.preventDefault(); });

const firstTag = restore();
replay();
showTag(firstTag);
