"use strict";
/* Drawing the rows of the map with Plotly. */

/* WebGL draws every row. Without a GPU, as on many remote desktops, SVG is smoother, and draws a part of those in view. */
function hasGpu() {
  const context = document.createElement("canvas").getContext("webgl", { failIfMajorPerformanceCaveat: true });
  const details = context?.getExtension("WEBGL_debug_renderer_info");
  return (
    Boolean(context) &&
    !/swiftshader|llvmpipe/i.test(details ? context.getParameter(details.UNMASKED_RENDERER_WEBGL) : "")
  );
}
const MOST_SVG_ROWS = 10000;
const HIDING_PIXELS = 2;
const [TRACE, MOST_DRAWN] =
  allRows.length > MOST_SVG_ROWS && hasGpu() ? ["scattergl", Infinity] : ["scatter", MOST_SVG_ROWS];

let drawn = []; // the rows in view that have a mark

/* A colour mixed with much white. */
const pale = (colour) =>
  `rgb(${[1, 3, 5].map((at) => Math.round(198 + parseInt(colour.slice(at, at + 2), 16) * 0.22))})`;

function traces(someRows, colourOf, size, opacity) {
  const byColour = new Map([
    [PALE_GREY, []],
    [GREY, []],
  ]); // Noise lies beneath the clusters.
  for (const row of someRows) {
    const colour = colourOf(row);
    if (!byColour.has(colour)) byColour.set(colour, []);
    byColour.get(colour).push(row);
  }
  return [...byColour].map(([color, some]) => ({
    type: TRACE,
    mode: "markers",
    hoverinfo: "skip",
    x: Float64Array.from(some, (row) => rows.x[row]),
    y: Float64Array.from(some, (row) => rows.y[row]),
    marker: { color, size, opacity },
  }));
}

/* Up to `most` of the rows, from the first on, passing over those that an earlier one would hide. */
function thinned(someRows, most) {
  if (someRows.length <= most) return someRows;
  const taken = new Set();
  return someRows.filter((row) => {
    if (taken.size >= most) return false;
    const { x, y } = toPixels(rows.x[row], rows.y[row]);
    const cell = Math.floor(x / HIDING_PIXELS) * 2 ** 14 + Math.floor(y / HIDING_PIXELS);
    return !taken.has(cell) && taken.add(cell);
  });
}

function drawMap() {
  const { chosen, search } = state;
  const within = (x, y) => (row) =>
    x[0] <= rows.x[row] && rows.x[row] <= x[1] && y[0] <= rows.y[row] && rows.y[row] <= y[1];
  const isInView = within(view.x, view.y);
  const inView = allRows.filter(isInView);
  // Rows just outside are drawn too, where there is time for them, so that a pan finds them there.
  const isNear = MOST_DRAWN === Infinity ? () => true : within(stretched(view.x, 3), stretched(view.y, 3));
  const outside = allRows.filter((row) => !isInView(row) && isNear(row));
  function toDraw(isWanted, most) {
    const inside = thinned(inView.filter(isWanted), most);
    return [...inside, ...thinned(outside.filter(isWanted), (most - inside.length) / 2)];
  }
  const matches = search && new Set(search.rows);
  const isLit = (row) => (!matches || matches.has(row)) && (!chosen || isIn(row, chosen));
  const lit = toDraw(isLit, chosen || search ? MOST_DRAWN * 0.7 : MOST_DRAWN);
  const dim = toDraw((row) => !isLit(row), MOST_DRAWN - lit.length);
  drawn = [...lit, ...dim].filter(isInView);

  const size = clamp(
    (2.2 * Math.sqrt(Math.min(view.width, view.height))) / Math.min(inView.length, 3 * MOST_DRAWN) ** 0.29,
    2,
    9,
  );
  const dimColour = search ? () => "#dfe3e9" : (row) => pale(clusterOf(row, state.level).colour);
  const litColour = (row) => (shownCluster(row).kind && !chosen && !search ? PALE_GREY : shownCluster(row).colour);
  const litSize = search ? Math.max(size, clamp(30 / lit.length ** 0.25, 3, 10)) : size;
  const axis = (at, range) =>
    chartAxis(titles?.[at] ?? "", { range: [...range], visible: Boolean(titles), ticksuffix: isOnEarth ? "°" : "" });
  const layout = {
    xaxis: axis(0, view.x),
    yaxis: { ...axis(1, view.y), tickvals: isOnEarth && span(view.y) > 180 ? [-90, -45, 0, 45, 90] : undefined },
    width: view.width + MARGIN.l,
    height: view.height + MARGIN.b,
    margin: MARGIN,
    font: CHART_FONT,
    dragmode: "pan",
    hovermode: false,
    showlegend: false,
  };
  const config = {
    scrollZoom: true,
    displayModeBar: false,
    doubleClick: false,
    showTips: false,
    doubleClickDelay: DOUBLE_CLICK_MS,
  };
  const layers = [...traces(dim, dimColour, size, 1), ...traces(lit, litColour, litSize, 0.85)];
  Plotly.react(plot, layers, layout, config);
  drawNames(inView, inView.filter(isLit));
  ring(null);
  byId("caption").textContent = caption(drawn.length < inView.length);
  byId("map").ariaBusy = "false";
}

function caption(isThinned) {
  const examples = allRows.length > data.sampled ? ", and the clusters' examples" : "";
  return [
    isSampled
      ? `A random sample of ${whole(data.sampled)} of the ${whole(data.total)} rows${examples}; sizes count all rows.`
      : `All ${counted(data.total, "row")}.`,
    isThinned && `${whole(drawn.length)} are drawn at this zoom.`,
    !titles && "Similar rows lie close together; long distances mean little.",
    "Drag to pan, scroll to zoom, click to read.",
  ]
    .filter(Boolean)
    .join(" ");
}
