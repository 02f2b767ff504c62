"use strict";
/* The clusters, and what the reader has chosen. The data is by column:
 *   rows     id, text (if there are texts), x, y, and cluster, a place in the finest level. The first `sampled`
 *            are a random sample of the `total`, in random order; the rest are there as examples.
 *   levels   from coarse to fine, of which `chosen` is the result. Their clusters have label, kind ("", "noise"
 *            or "others"), size, spread, colour, name, keywords, parent (a place in the level before), typical
 *            and outlying (places in `rows`), and on the Earth latitude, longitude and radius_metres. */
const { rows } = data;
const GREY = "#7d8694";
const allRows = rows.id.map((_, row) => row);
const isOnEarth = data.metric === "haversine";
const isSampled = data.sampled < data.total;

const levels = data.levels.map(({ number, others, clusters: columns }, depth) => {
  const level = { number, depth };
  level.clusters = columns.label.map((label, order) => {
    const cluster = { level, order, children: [] };
    for (const key in columns) cluster[key] = columns[key]?.[order];
    const special = { noise: "Noise", others: `${whole(others)} smaller clusters` }[cluster.kind];
    cluster.title = special ?? cluster.name ?? `Cluster ${label}`;
    cluster.colour = special ? GREY : data.colours[cluster.colour];
    return cluster;
  });
  level.count = level.clusters.filter((cluster) => !cluster.kind).length + others;
  return level;
});
for (const level of levels) {
  for (const cluster of level.clusters) {
    cluster.parent = levels[level.depth - 1]?.clusters[cluster.parent];
    cluster.parent?.children.push(cluster);
  }
}

function clusterOf(row, level) {
  let cluster = levels.at(-1).clusters[rows.cluster[row]];
  while (cluster.level !== level) cluster = cluster.parent;
  return cluster;
}

/* A Map from each cluster of the level that has some of these rows to those rows, in their order. */
function grouped(someRows, level) {
  const groups = new Map();
  for (const row of someRows) {
    const cluster = clusterOf(row, level);
    if (groups.has(cluster)) groups.get(cluster).push(row);
    else groups.set(cluster, [row]);
  }
  return groups;
}

const isIn = (row, cluster) => clusterOf(row, cluster.level) === cluster;
const rowsOf = (cluster) => (cluster.level.rows ??= grouped(allRows, cluster.level)).get(cluster) ?? [];

/* Its parts at the first level that splits it. */
function partsOf(cluster) {
  while (cluster.children.length === 1) [cluster] = cluster.children;
  return cluster.children;
}

/* The larger clusters that hold it, coarsest first. */
function ancestorsOf({ parent, size }) {
  return parent ? [...ancestorsOf(parent), ...(parent.size > size ? [parent] : [])] : [];
}

const state = {
  level: levels[data.chosen], // the one that is listed and coloured
  order: "size",
  chosen: null, // a cluster of any level
  row: null, // one that was clicked on the map
  search: null, // see search.js
};

/* The cluster whose colour a row has on the map: inside the chosen cluster, that is one of its parts. */
function shownCluster(row) {
  const { chosen } = state;
  if (!chosen || !isIn(row, chosen)) return clusterOf(row, state.level);
  return clusterOf(row, partsOf(chosen)[0]?.level ?? chosen.level);
}

function update(changes) {
  Object.assign(state, changes);
  drawPanel();
  redrawSoon();
}

/* Opens a cluster, or the list if it is null, and moves the map and the keyboard's focus there. */
function openCluster(cluster) {
  const left = state.chosen;
  update({ chosen: cluster, row: null });
  frame(cluster);
  focusPanel(left);
}
