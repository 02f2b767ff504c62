"use strict";
/* The panel beside the map: the list of a level's clusters, or the chosen cluster and its rows. */

const panel = byId("panel");
const collator = new Intl.Collator(undefined, { numeric: true });
const ORDERS = {
  size: ["Largest first", (a, b) => b.size - a.size],
  smallest: ["Smallest first", (a, b) => a.size - b.size],
  name: ["By name", (a, b) => collator.compare(a.title, b.title)],
  label: ["By label", (a, b) => a.order - b.order],
  tightest: ["Tightest first", (a, b) => a.spread - b.spread],
  loosest: ["Loosest first", (a, b) => b.spread - a.spread],
};
const cards = new Map(); // the button of each listed cluster

const rowText = (row) => (rows.text ? rows.text[row] || "(no text)" : `id ${rows.id[row]}`);
const length = (metres) => (metres < 1000 ? `${brief(metres)} m` : `${brief(metres / 1000)} km`);
const angle = (value, sides) => `${Math.abs(value).toFixed(4)}° ${sides[Number(value < 0)]}`;
const position = (latitude, longitude) => `${angle(latitude, "NS")}, ${angle(((longitude + 540) % 360) - 180, "EW")}`;

function swatch(cluster) {
  const made = element("span.swatch");
  made.style.background = cluster.colour;
  return made;
}

function whereabouts(cluster) {
  return (
    isOnEarth &&
    !cluster.kind &&
    `Within ${length(cluster.radius_metres)} of ${position(cluster.latitude, cluster.longitude)}`
  );
}

function spreadOf({ spread }) {
  if (spread === null) return null;
  const unit = isOnEarth ? "" : data.metric === "cosine" ? "cosine " : data.metric === "euclidean" ? "Euclidean " : "";
  return `Spread ${isOnEarth ? length(spread) : brief(spread)}: the mean ${unit}distance to its centre`;
}

/* Lists of clusters */

function card(cluster, matches, largest) {
  const example = matches?.[0] ?? cluster.typical[0];
  const bar = element("span.bar");
  bar.style.width = `${(100 * Math.min((matches?.length ?? cluster.size) / largest, 1)).toFixed(1)}%`;
  bar.style.background = cluster.colour;
  const special = { noise: "Rows that are in no cluster", others: "Too many to list one by one" }[cluster.kind];
  const made = button(
    ".card",
    () => openCluster(cluster),
    element("span.title", swatch(cluster), usersText("span.name", cluster.title)),
    matches
      ? element("span.size", element("mark", whole(matches.length)), ` of ${whole(cluster.size)}`)
      : element("span.size", whole(cluster.size)),
    whereabouts(cluster) && element("span.example", whereabouts(cluster)),
    example === undefined
      ? element("span.example", special)
      : (rows.text || matches || !isOnEarth) && usersText("span.example", ...marked(rowText(example))),
    bar,
  );
  cards.set(cluster, made);
  return element("li", made);
}

/* In a search, those with matches, by their number. Otherwise noise comes first, where it is easy to find. */
function clusterList(clusters, first) {
  const { search } = state;
  const matches = search && grouped(search.rows, clusters[0].level);
  const matchesOf = (cluster) => matches && (matches.get(cluster) ?? []);
  const weight = (cluster) => matchesOf(cluster)?.length ?? (cluster.kind ? 0 : cluster.size);
  const rank = (cluster) => ["noise", "", "others"].indexOf(cluster.kind);
  const listed = clusters.filter((cluster) => !search || matches.has(cluster) || search.isNamed(cluster));
  listed.sort((a, b) => (search ? weight(b) - weight(a) : rank(a) - rank(b)) || ORDERS[state.order][1](a, b));
  const largest = listed.reduce((most, cluster) => Math.max(most, weight(cluster)), 1);
  const list = growingList(listed, (cluster) => card(cluster, matchesOf(cluster), largest), first);
  return { count: listed.length, list: Object.assign(list, { className: "clusters" }) };
}

function choice(id, label, options, value, onchange) {
  const select = element("select", ...options.map(([key, text]) => new Option(text, key, false, key === value)));
  select.onchange = () => (onchange(select.value), byId(id).focus());
  return Object.assign(select, { id, ariaLabel: label });
}

const title = (...children) => Object.assign(element("h2", ...children), { id: "title", tabIndex: -1 });

function overview() {
  const { level, search } = state;
  const { count, list } = clusterList(level.clusters, 100);
  const levelName = ({ number, count, depth }) => [
    depth,
    `Level ${number}: ${whole(count)}${depth === data.chosen ? " (result)" : ""}`,
  ];
  const orders = Object.entries(ORDERS).map(([key, [text]]) => [key, text]);
  return [
    element(
      "div.toolbar",
      title(search ? `In ${counted(count, "cluster")}` : counted(level.count, "cluster")),
      levels.length > 1 &&
        choice("level", "Level", levels.map(levelName), level.depth, (depth) => update({ level: levels[depth] })),
      !search && choice("order", "Order", orders, state.order, (order) => update({ order })),
    ),
    list,
  ];
}

/* The chosen cluster */

function rowItem(row) {
  const place = isOnEarth && position(rows.y[row], rows.x[row]);
  const item = element(
    "li.row",
    usersText("span.text", ...marked(rowText(row))),
    element("span.remark", rows.text ? rows.id[row] : place),
  );
  item.onpointerenter = () => ring(row);
  item.onpointerleave = () => ring(null);
  return item;
}

function part(id, heading, remark, content) {
  return Object.assign(element("section", element("h3", heading, element("span.remark", remark)), content), { id });
}

const rowPart = (id, heading, remark, some, first = 50) =>
  some.length > 0 && part(id, heading, remark, growingList(some, rowItem, first));

function searchFor(words) {
  byId("search").value = words;
  byId("search").focus();
  startSearch();
}

function details(cluster) {
  const { search, row } = state;
  const crumb = (target) =>
    element(
      "li",
      button(
        ".link",
        () => openCluster(target),
        usersText("span", target?.title ?? (search ? "All matches" : "All clusters")),
      ),
    );
  const label =
    !cluster.kind && `label ${cluster.label}${levels.length > 1 ? ` at level ${cluster.level.number}` : ""}`;
  const facts = [counted(cluster.size, "row"), `${percent(cluster.size, data.total)} of all`, label];
  const keywords = cluster.keywords.map((keyword) =>
    button(".chip", () => searchFor(`"${keyword}"`), usersText("span", keyword)),
  );
  const parts = partsOf(cluster).length > 0 && clusterList(partsOf(cluster), 12);
  const examples = new Set([...cluster.typical, ...cluster.outlying]);
  const others = rowsOf(cluster).filter((row) => !examples.has(row));
  const matches = search?.rows.filter((row) => isIn(row, cluster)) ?? [];
  const among = isSampled && cluster.level.depth !== data.chosen ? "in the sample" : "";
  const held =
    rowsOf(cluster).length < cluster.size
      ? `this page holds ${whole(rowsOf(cluster).length)} of ${whole(cluster.size)}`
      : "in random order";
  return [
    Object.assign(element("nav", element("ol", ...[null, ...ancestorsOf(cluster)].map(crumb))), {
      ariaLabel: "Coarser clusters",
    }),
    title(swatch(cluster), usersText("span", cluster.title)),
    element("p.facts", facts.filter(Boolean).join(" · ")),
    ...[whereabouts(cluster), spreadOf(cluster)].map((line) => line && element("p.remark", line)),
    keywords.length > 0 && element("p.keywords", ...keywords),
    rowPart("clicked", "The row that you clicked", "", row === null ? [] : [row]),
    rowPart("matching", `Matching rows: ${whole(matches.length)}`, "", matches, 10),
    parts.count > 0 && part("finer", "Finer clusters", `level ${partsOf(cluster)[0].level.number}`, parts.list),
    rowPart("typical", "Most typical", among, cluster.typical),
    rowPart("outlying", "Most outlying", among, cluster.outlying),
    rowPart("others", examples.size ? "Other rows" : "Rows", held, others, 20),
  ];
}

function drawPanel() {
  cards.clear();
  panel.replaceChildren(...(state.chosen ? details(state.chosen) : overview()).filter(Boolean));
  panel.scrollTop = 0;
  byId("found").textContent = searchSummary();
}

/* Going back puts the reader at the cluster that they left, if it is listed. */
function focusPanel(left) {
  (cards.get(left) ?? byId("title")).focus();
}

function startSearch() {
  const found = search(byId("search").value);
  const wasChosen = state.chosen;
  update({ search: found, chosen: null, row: null });
  if (wasChosen || (found && view.zoom !== 1)) frame(null);
  else redrawSoon(150); // Drawing takes longer than a keystroke.
}
