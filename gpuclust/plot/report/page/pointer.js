"use strict";
/* How the map answers the pointer and the keyboard. */

const DOUBLE_CLICK_MS = 300;
const REACH = 12; // pixels from the pointer to a row

let ringed = null;

/* Marks a row on the map or, for null, the row that was clicked or is the only match. */
function ring(row) {
  ringed = row;
  row ??= state.row ?? (state.search?.rows.length === 1 ? state.search.rows[0] : null);
  byId("ring").hidden = row === null;
  if (row === null) return;
  const { x, y } = toPixels(rows.x[row], rows.y[row]);
  byId("ring").style.translate = `${x}px ${y}px`;
}

/* The name under the pointer, or else the nearest row in reach, as its cluster and that row. */
function pointedAt(event) {
  const { left, top } = byId("map").getBoundingClientRect();
  const pointer = { x: event.clientX - left, y: event.clientY - top };
  let [nearest, least] = [null, REACH ** 2];
  for (const row of drawn) {
    const { x, y } = toPixels(rows.x[row], rows.y[row]);
    const squared = (x - pointer.x) ** 2 + (y - pointer.y) ** 2;
    if (squared < least) [nearest, least] = [row, squared];
  }
  const name = nameAt(pointer);
  // A ring is drawn above the names.
  if (name && (nearest === null || nearest !== state.row)) return { chosen: name.cluster, row: null };
  return { chosen: nearest === null ? null : shownCluster(nearest), row: nearest };
}

function showTip(event) {
  const tip = byId("tip");
  const { chosen, row } =
    event.buttons || event.pointerType === "touch" ? { chosen: null, row: null } : pointedAt(event);
  byId("map").classList.toggle("pointing", Boolean(chosen));
  tip.hidden = !chosen;
  ring(row);
  if (!chosen) return;
  const example = row ?? chosen.typical[0];
  tip.replaceChildren(
    element(
      "p",
      swatch(chosen),
      usersText("strong", chosen.title),
      element("span.remark", ` ${counted(chosen.size, "row")}`),
    ),
    example === undefined ? "" : usersText("p.example", rowText(example)),
  );
  tip.style.left = `${clamp(event.clientX + 16, 0, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${event.clientY + (event.clientY + tip.offsetHeight + 24 > innerHeight ? -tip.offsetHeight - 16 : 16)}px`;
}

function startMap() {
  const map = byId("map");
  byId("caption").textContent = caption();
  measure();
  look(...fitted(WHOLE));
  drawMap();

  const follow = (ranges) => {
    const range = (axis) => [0, 1].map((end) => ranges[`${axis}axis.range[${end}]`] ?? view[axis][end]);
    look(range("x"), range("y"));
  };
  plot.on("plotly_relayouting", (ranges) => (clearTimeout(redrawTimer), follow(ranges)));
  plot.on("plotly_relayout", (ranges) => (follow(ranges), redrawSoon(150)));

  // A click waits to see whether it is half of a double-click, which shows the whole map and keeps the choice.
  let clickTimer = null;
  map.onclick = (event) => {
    const [target, isSecond] = [pointedAt(event), clickTimer !== null];
    clearTimeout(clickTimer);
    clickTimer = isSecond ? null : setTimeout(choose, DOUBLE_CLICK_MS, target);
    if (isSecond) frame(null);
  };
  function choose(target) {
    clickTimer = null;
    if (target.chosen || state.chosen) update(target);
    if (target.chosen && target.row === null) frame(target.chosen);
  }
  map.onpointermove = showTip;
  map.onpointerleave = () => ((byId("tip").hidden = true), ring(null));

  const moves = {
    "+": [0.5],
    "=": [0.5],
    "-": [2],
    ArrowLeft: [1, -0.2],
    ArrowRight: [1, 0.2],
    ArrowUp: [1, 0, 0.2],
    ArrowDown: [1, 0, -0.2],
  };
  map.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in moves || event.key === "0")) return;
    event.preventDefault();
    if (event.key === "0") frame(null);
    else step(...moves[event.key]);
  };
  byId("zoom-in").onclick = () => step(0.5);
  byId("zoom-out").onclick = () => step(2);
  byId("zoom-all").onclick = () => frame(null);

  new ResizeObserver(() => {
    const { width, height, zoom } = view;
    measure();
    if (width === view.width && height === view.height) return;
    const [x, y] = fitted(WHOLE);
    moveTo([
      stretched(view.x, span(x) / zoom / span(view.x)),
      view.aspect ? stretched(view.y, span(y) / zoom / span(view.y)) : view.y,
    ]);
  }).observe(map);
}
