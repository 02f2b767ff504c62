"use strict";
/* Which part of the map is in view. */

const plot = byId("plot");
const { titles } = data.axes;
const MARGIN = titles ? { l: 56, r: 0, t: 0, b: 40 } : { l: 0, r: 0, t: 0, b: 0 };

const view = {}; // the ranges x and y, the plot's frame in pixels, and the zoom from the whole map
let redrawTimer;

const span = ([low, high]) => high - low;
const toPixels = (x, y) => ({
  x: view.left + ((x - view.x[0]) / span(view.x)) * view.width,
  y: view.top + ((view.y[1] - y) / span(view.y)) * view.height,
});
const toData = (x, y) => [
  view.x[0] + ((x - view.left) / view.width) * span(view.x),
  view.y[1] - ((y - view.top) / view.height) * span(view.y),
];

/* Ranges that hold these rows, but for the fraction `trim` at each end, and are `widen` times as long as needed. */
function boundsOf(someRows, trim, widen, least = [0, 0]) {
  return [rows.x, rows.y].map((column, axis) => {
    const sorted = Float64Array.from(someRows, (row) => column[row]).sort();
    const skip = Math.floor(trim * sorted.length);
    const [low, high] = [sorted[skip], sorted.at(-1 - skip)];
    const half = Math.max((high - low) * widen, least[axis]) / 2 || 1;
    return [(low + high) / 2 - half, (low + high) / 2 + half];
  });
}
const WHOLE = boundsOf(allRows, 0, 1.06);

function boundsFor(cluster) {
  if (!cluster || cluster.kind || !rowsOf(cluster).length) return WHOLE;
  const least = WHOLE.map((range) => span(range) / (titles ? 1000 : 12));
  return (cluster.bounds ??= boundsOf(rowsOf(cluster), titles ? 0 : 0.04, 1.5, least));
}

/* The bounds, with one range widened to keep the aspect in the frame. */
function fitted([x, y]) {
  const { aspect } = view;
  if (!aspect) return [x, y];
  const scale = Math.max(span(x) / view.width, (span(y) * aspect) / view.height);
  return [stretched(x, (scale * view.width) / span(x)), stretched(y, (scale * view.height) / aspect / span(y))];
}
const stretched = (range, factor, shift = 0) =>
  [-1, 1].map((side) => range[0] + span(range) * (0.5 + shift + (side * factor) / 2));
const zoomFor = (cluster) => Math.max(span(fitted(WHOLE)[0]) / span(fitted(boundsFor(cluster))[0]), 1);

function look(x, y) {
  Object.assign(view, { x, y, zoom: span(fitted(WHOLE)[0]) / span(x) });
  byId("tip").hidden = true;
  moveNames();
  ring(ringed);
}

function moveTo([x, y]) {
  look(x, y);
  redrawSoon();
}

const frame = (cluster) => moveTo(fitted(zoomFor(cluster) > 1 ? boundsFor(cluster) : WHOLE));
const step = (factor, right = 0, up = 0) => moveTo([stretched(view.x, factor, right), stretched(view.y, factor, up)]);

function measure() {
  // A frame that is hidden has no size.
  const width = Math.max(byId("map").clientWidth - MARGIN.l, 100);
  const height = Math.max(byId("map").clientHeight - MARGIN.b, 100);
  // A layout has no true shape, so it may stretch a little to fill the frame.
  const filling = clamp(height / span(WHOLE[1]) / (width / span(WHOLE[0])), 3 / 4, 4 / 3);
  const aspect = titles ? data.axes.aspect : filling;
  Object.assign(view, { left: MARGIN.l, top: MARGIN.t, width, height, aspect });
}

/* Even the shortest wait lets the panel appear first. */
function redrawSoon(delay = 20) {
  clearTimeout(redrawTimer);
  byId("map").ariaBusy = "true";
  redrawTimer = setTimeout(drawMap, delay);
}
