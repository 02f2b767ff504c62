"use strict";
/* The clusters' names on the map. They are HTML above the plot, so users' text never passes through Plotly. */

// In square pixels for each name: the room that lets a finer level be named, and the least room at any level.
const ROOM_FOR_LEVEL = 12000;
const ROOM_FOR_NAME = levels[0].clusters.some((cluster) => cluster.name) ? 7000 : 18000;
const LEVELS_PER_DOUBLING = 1.5; // of the zoom
const ANCHOR_ROWS = 80;
const NAME_GAP = 3;
const SMALL_RADIUS = 12;

let placedNames = [];

/* The place where a cluster's rows are densest, which unlike their mean is never in a gap between its pieces. */
function anchorOf(members) {
  const points = members.slice(0, ANCHOR_ROWS).map((row) => toPixels(rows.x[row], rows.y[row]));
  const near = (centre) => points.filter((point) => Math.hypot(point.x - centre.x, point.y - centre.y) < 45);
  const densest = points.map(near).reduce((best, some) => (some.length > best.length ? some : best));
  const mean = (axis) => densest.reduce((sum, point) => sum + point[axis], 0) / densest.length;
  const [x, y] = [mean("x"), mean("y")];
  const distances = densest.map((point) => Math.hypot(point.x - x, point.y - y)).sort((a, b) => a - b);
  return { x, y, radius: distances[Math.floor(0.8 * distances.length)] };
}

/* These rows by cluster, without the strays of clusters that lie elsewhere. */
function present(someRows, level) {
  const isHere = ([cluster, { length }]) => length >= rowsOf(cluster).length / 6 || length >= someRows.length / 20;
  return [...grouped(someRows, level)].filter(isHere);
}

/* The rows in view, by the clusters of the finest level that there is room and zoom enough to name. */
function groupsToName(inView, coarsest, finest) {
  const room = (view.width * view.height) / ROOM_FOR_LEVEL;
  let groups = present(inView, levels[coarsest]);
  for (const level of levels.slice(coarsest + 1, finest + 1)) {
    const finer = present(inView, level);
    if (finer.length > room) break;
    groups = finer;
  }
  return groups;
}

/* Names in the order of their claim to a place: the matches or the chosen cluster, then the largest. */
function candidateNames(inView, lit) {
  const { chosen, level, search } = state;
  const ranked = (groups, isFaint) =>
    [...groups]
      .filter(([cluster]) => !cluster.kind)
      .sort((a, b) => b[1].length - a[1].length)
      .map(([cluster, members]) => ({ cluster, members, isFaint }));
  const finer = Math.floor(LEVELS_PER_DOUBLING * Math.max(Math.log2(view.zoom), 0));
  if (search) return ranked(grouped(lit, chosen?.level ?? level), false);
  if (!chosen) return ranked(groupsToName(inView, 0, level.depth + finer), false);
  const { depth } = partsOf(chosen)[0]?.level ?? chosen.level;
  const outside = inView.filter((row) => !isIn(row, chosen));
  const closer = Math.floor(LEVELS_PER_DOUBLING * Math.max(Math.log2(view.zoom / zoomFor(chosen)), 0));
  return [
    ...ranked(groupsToName(lit, depth, depth + closer), false),
    ...ranked(groupsToName(outside, 0, chosen.level.depth), true),
  ];
}

const overlap = (a, b) =>
  Math.abs(a.x - b.x) < (a.width + b.width) / 2 + NAME_GAP &&
  Math.abs(a.y - b.y) < (a.height + b.height) / 2 + NAME_GAP;

function drawNames(inView, lit) {
  const most = Math.floor((view.width * view.height) / ROOM_FOR_NAME);
  const candidates = candidateNames(inView, lit).slice(0, 3 * most);
  for (const name of candidates) {
    const share = name.isFaint ? 0 : name.members.length / candidates[0].members.length;
    name.node = usersText(name.isFaint ? "span.faint" : "span", name.cluster.name ?? name.cluster.label);
    name.node.style.fontSize = `${11 + (candidates.length > most / 2 ? 2.5 : 4) * Math.sqrt(Math.min(share, 1))}px`;
  }
  byId("names").replaceChildren(...candidates.map((name) => name.node));
  for (const name of candidates) Object.assign(name, { width: name.node.offsetWidth, height: name.node.offsetHeight });

  const { offsetLeft, offsetTop, offsetWidth: width, offsetHeight: height } = byId("zoom");
  const taken = [{ x: offsetLeft + width / 2, y: offsetTop + height / 2, width, height }];
  placedNames = candidates.filter((name) => {
    if (taken.length > most) return false;
    const anchor = anchorOf(name.members);
    // A name stands on its cluster, or just above or below if it would hide it. It is kept inside the frame.
    const clear = Math.min(anchor.radius, SMALL_RADIUS) + name.height / 2 + NAME_GAP;
    const boxes = (anchor.radius < SMALL_RADIUS ? [-clear, clear] : [0, -9, 9, -clear, clear]).map((step) => ({
      ...name,
      x: clamp(anchor.x, view.left + name.width / 2, view.left + view.width - name.width / 2),
      y: clamp(anchor.y + step, view.top + name.height / 2, view.top + view.height - name.height / 2),
    }));
    const box = boxes.find((box) => !taken.some((other) => overlap(box, other)));
    if (!box) return false;
    name.place = toData(box.x, box.y);
    return taken.push(box);
  });
  byId("names").replaceChildren(...placedNames.map((name) => name.node));
  moveNames();
}

function moveNames() {
  for (const name of placedNames) {
    Object.assign(name, toPixels(...name.place));
    name.node.style.translate = `${Math.round(name.x - name.width / 2)}px ${Math.round(name.y - name.height / 2)}px`;
  }
}

const nameAt = ({ x, y }) =>
  placedNames.find((name) => Math.abs(x - name.x) <= name.width / 2 && Math.abs(y - name.y) <= name.height / 2);
