"use strict";
/* Drawing the rows of the map with Plotly.
 * Its SVG markers pan slowly beyond a few thousand, and its WebGL ones need a GPU, which many remote desktops lack.
 * So it gets more rows than that as one picture, which is painted again after each move. */

const MAX_MARKERS = 1000;
const OVERSCAN = 1.3; // Rows just outside the view are drawn too, so that a pan finds them there.
const SMALLEST_DISC = 2.5; // Smaller points are painted as squares, which is quicker and looks the same.

let drawn = []; // the rows in view

/* A colour mixed with much white. */
const pale = (colour) =>
  `rgb(${[1, 3, 5].map((at) => Math.round(198 + parseInt(colour.slice(at, at + 2), 16) * 0.22))})`;
const within = (x, y) => (row) =>
  x[0] <= rows.x[row] && rows.x[row] <= x[1] && y[0] <= rows.y[row] && rows.y[row] <= y[1];

/* A layer for each colour, with noise beneath the clusters. */
function layersOf(someRows, colourOf, size, opacity) {
  const byColour = new Map([PALE_GREY, GREY].map((colour) => [colour, []]));
  for (const row of someRows) {
    const colour = colourOf(row);
    if (!byColour.has(colour)) byColour.set(colour, []);
    byColour.get(colour).push(row);
  }
  return [...byColour].map(([color, members]) => ({ members, marker: { color, size, opacity } }));
}

function asTrace({ members, marker }) {
  const [x, y] = [rows.x, rows.y].map((column) => members.map((row) => column[row]));
  return { type: "scatter", mode: "markers", hoverinfo: "skip", x, y, marker };
}

function asPicture(layers, x, y) {
  const sharpness = Math.min(devicePixelRatio, 2);
  const [width, height] = [view.width, view.height].map((length) => Math.round(length * OVERSCAN * sharpness));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  for (const { members, marker } of layers) {
    const radius = (marker.size * sharpness) / 2;
    Object.assign(context, { fillStyle: marker.color, globalAlpha: marker.opacity });
    for (const row of members) {
      const left = ((rows.x[row] - x[0]) / span(x)) * width;
      const top = ((y[1] - rows.y[row]) / span(y)) * height;
      if (marker.size < SMALLEST_DISC) {
        context.fillRect(left - radius, top - radius, 2 * radius, 2 * radius);
      } else {
        context.beginPath();
        context.arc(left, top, radius, 0, 2 * Math.PI);
        context.fill();
      }
    }
  }
  const place = { xref: "x", yref: "y", x: x[0], y: y[1], sizex: span(x), sizey: span(y) };
  return { source: canvas.toDataURL(), sizing: "stretch", ...place };
}

function drawMap() {
  const { chosen, search } = state;
  const [x, y] = [stretched(view.x, OVERSCAN), stretched(view.y, OVERSCAN)];
  const near = allRows.filter(within(x, y));
  drawn = near.filter(within(view.x, view.y));
  const matches = search && new Set(search.rows);
  const isLit = (row) => (!matches || matches.has(row)) && (!chosen || isIn(row, chosen));
  const lit = near.filter(isLit);

  const size = clamp((2.4 * Math.sqrt(Math.min(view.width, view.height))) / drawn.length ** 0.3, 1.5, 9);
  const litSize = search ? Math.max(size, clamp(30 / lit.length ** 0.25, 3, 10)) : size;
  const dimColour = search ? () => "#dfe3e9" : (row) => pale(clusterOf(row, state.level).colour);
  const litColour = (row) => (shownCluster(row).kind && !chosen && !search ? PALE_GREY : shownCluster(row).colour);
  const dim = near.filter((row) => !isLit(row));
  const layers = [...layersOf(dim, dimColour, size, 1), ...layersOf(lit, litColour, litSize, 0.85)];
  const isFew = near.length <= MAX_MARKERS;

  const axis = (at, range) =>
    chartAxis(titles?.[at] ?? "", { range: [...range], visible: Boolean(titles), ticksuffix: isOnEarth ? "°" : "" });
  const layout = {
    xaxis: axis(0, view.x),
    yaxis: { ...axis(1, view.y), tickvals: isOnEarth && span(view.y) > 180 ? [-90, -45, 0, 45, 90] : undefined },
    images: isFew ? [] : [asPicture(layers, x, y)],
    width: view.width + MARGIN.l,
    height: view.height + MARGIN.b,
    margin: MARGIN,
    font: CHART_FONT,
    dragmode: "pan",
    hovermode: false,
    showlegend: false,
  };
  const config = { scrollZoom: true, displayModeBar: false, doubleClick: false, showTips: false };
  Plotly.react(plot, isFew ? layers.map(asTrace) : [], layout, config);
  drawNames(drawn, drawn.filter(isLit));
  ring(null);
  byId("map").ariaBusy = "false";
}

function caption() {
  const examples = allRows.length > data.sampled ? ", and the clusters' examples" : "";
  return [
    isSampled
      ? `A random sample of ${whole(data.sampled)} of the ${whole(data.total)} rows${examples}; sizes count all rows.`
      : `All ${counted(data.total, "row")}.`,
    !titles && "Similar rows lie close together; long distances mean little.",
    "Drag to pan, scroll to zoom, click to read.",
  ]
    .filter(Boolean)
    .join(" ");
}
