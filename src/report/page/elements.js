import { naturalOrder, spell } from "./text.js";

// All of the page is built here, from nodes. No string is ever parsed as markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return show(element, children);
}

// Replaces what the element holds. Children are nodes, texts or lists; absent ones are left out.
export function show(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const byId = (id) => document.getElementById(id);
export const quiet = (...children) => html("span", { class: "quiet" }, children);
export const tag = (text, kind = "") => html("span", { class: `tag ${kind}` }, text);

// One of the page's own sentences, in which backquotes set off a command.
export function sentence(text) {
  return text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

export const empty = (text) => html("p", { class: "empty" }, sentence(text));

export function heading(title, explanation, ...controls) {
  return html(
    "div",
    { class: "heading" },
    html("div", {}, html("h2", {}, title), html("p", {}, explanation)),
    controls,
  );
}

// `options` are [value, text] pairs. One option alone cannot be changed.
export function choice(label, options, chosen, choose) {
  const change = (event) => choose(options[event.target.selectedIndex][0]);
  const menu = html(
    "select",
    { change, "aria-label": label, disabled: options.length < 2 ? "" : undefined },
    options.map(([, text]) => html("option", {}, text)),
  );
  menu.selectedIndex = options.findIndex(([value]) => value === chosen);
  return html("label", {}, label, menu);
}

export function legend(series) {
  const entry = ({ name, color }) =>
    html("li", {}, html("i", { style: `background:${color}` }), name);
  return html("ul", { class: "legend" }, series.map(entry));
}

// A stretch of a track; `from` and `to` are shares of it.
export function bar(from, to, kind = "") {
  const clamp = (share) => 100 * Math.min(1, Math.max(0, share));
  const style = `left:${clamp(from)}%;width:${clamp(to) - clamp(from)}%`;
  return html("i", { class: kind, style });
}

export const track = (kind, ...bars) => html("span", { class: `track ${kind}` }, bars);

const rowsAtOnce = 100;

function sorted(rows, key, direction) {
  const compare = (a, b) => (typeof a === "string" ? naturalOrder(a, b) : a - b);
  return [
    ...rows
      .filter((row) => key(row) !== undefined)
      .sort((a, b) => direction * compare(key(a), key(b))),
    ...rows.filter((row) => key(row) === undefined),
  ];
}

// A column has a `title` and a `cell(row)`, and may have a `kind` and a `key(row)` to sort by.
export function table(columns, rows, attributesOf = () => ({})) {
  const body = html("tbody");
  const more = html("button", { type: "button", class: "more", click: () => extend() });
  let order = rows;

  function extend() {
    for (const row of order.slice(body.rows.length, body.rows.length + rowsAtOnce)) {
      const cells = columns.map(({ kind, cell }) => html("td", { class: kind }, cell(row)));
      body.append(html("tr", attributesOf(row), cells));
    }
    more.hidden = body.rows.length === rows.length;
    more.textContent = `Show more (${spell.whole(rows.length - body.rows.length)} to go)`;
  }

  const titles = columns.map(({ title, kind, key }) => {
    const cell = html("th", { class: kind, scope: "col" });
    function click() {
      const descends = cell.ariaSort === "ascending";
      for (const other of titles) other.ariaSort = null;
      cell.ariaSort = descends ? "descending" : "ascending";
      order = sorted(rows, key, descends ? -1 : 1);
      show(body);
      extend();
    }
    return show(cell, key ? html("button", { type: "button", click }, title) : title);
  });
  extend();
  const head = html("thead", {}, html("tr", {}, titles));
  return html("div", { class: "scroll" }, html("table", {}, head, body), more);
}
