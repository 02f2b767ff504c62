"use strict";
/* What both pages use. Users' text reaches a page only as text nodes; Plotly reads markup, so it gets it escaped. */
const data = JSON.parse(document.getElementById("data").textContent);
const ACCENT = "#3b6fd4";
const PALE_GREY = "#c3c9d2";

const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en-US");
const counted = (number, thing) => `${whole(number)} ${thing}${number === 1 ? "" : "s"}`;
const brief = (number) =>
  Math.abs(number) >= 1000 ? whole(Math.round(number)) : String(Number(number.toPrecision(3)));
const percent = (part, all) => (part && part < all / 1000 ? "under 0.1%" : `${((100 * part) / all).toFixed(1)}%`);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/* `what` is a tag and its classes, as in "p.remark". Children that are null or false are left out. */
function element(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter(Boolean));
  return made;
}

const button = (classes, onclick, ...children) => Object.assign(element(`button${classes}`, ...children), { onclick });
const usersText = (what, ...children) => Object.assign(element(what, ...children), { dir: "auto" });

/* A list that shows `first` of its items and grows on request, saying how many are left. */
function growingList(items, makeItem, first, step = 50) {
  const list = element("ul");
  const more = button(".more", () => {
    const next = list.children.length;
    grow(step);
    const item = list.children[next];
    (item.querySelector("button") ?? Object.assign(item, { tabIndex: -1 })).focus();
  });
  function grow(count) {
    const from = list.children.length;
    list.append(...items.slice(from, from + count).map(makeItem));
    more.hidden = list.children.length >= items.length;
    more.textContent = `Show more (${whole(list.children.length)} of ${whole(items.length)} shown)`;
  }
  grow(first);
  return element("div", list, more);
}

const chartAxis = (title, more) => ({
  title: { text: escaped(title), standoff: 6 },
  zeroline: false,
  gridcolor: "#eceef2",
  ...more,
});
const CHART_FONT = { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#5b6472" };

function barChart(id, trace, xaxis, yTitle) {
  const fixed = { fixedrange: true, automargin: true };
  const layout = {
    xaxis: { ...xaxis, ...fixed },
    yaxis: chartAxis(yTitle, { ...fixed, rangemode: "tozero" }),
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: CHART_FONT,
    hovermode: "x",
  };
  return Plotly.react(id, [{ type: "bar", ...trace }], layout, { responsive: true, displayModeBar: false });
}
