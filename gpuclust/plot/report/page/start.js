"use strict";
/* The keys of the whole page, the chart of sizes, and the first drawing. */

const MAX_BARS = 200;

function drawSizes() {
  const bySize = levels[data.chosen].clusters.filter((cluster) => !cluster.kind).sort((a, b) => b.size - a.size);
  const look =
    bySize.length <= MAX_BARS
      ? { marker: { color: bySize.map((cluster) => cluster.colour) } }
      : { type: "scatter", mode: "lines", fill: "tozeroy", line: { color: ACCENT, shape: "hvh" } };
  const trace = {
    ...look,
    x0: 1,
    y: bySize.map((cluster) => cluster.size),
    customdata: bySize.map((cluster) => escaped(cluster.title)),
    hovertemplate: "%{customdata}: %{y:,}<extra></extra>",
  };
  barChart("sizes", trace, chartAxis("rank by size", bySize.length < 12 ? { dtick: 1 } : {}), "rows");
  byId("sizes").on("plotly_click", ({ points }) => openCluster(bySize[points[0].pointNumber]));
}

/* Escape goes back: to a coarser cluster, then to the list, then out of the search. */
function goBack() {
  const { chosen, level } = state;
  if (chosen) openCluster(chosen.level.depth > level.depth ? (ancestorsOf(chosen).at(-1) ?? null) : null);
  else if (state.search) searchFor("");
}

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const inSearch = event.target === byId("search");
  const listed = [...cards.values()];
  const at = listed.indexOf(event.target);
  if (event.key === "Escape" && !inSearch) goBack();
  else if (event.key === "/" && !inSearch) byId("search").focus();
  else if (event.key === "Enter" && inSearch) listed[0]?.click();
  else if (event.key === "ArrowDown" && (at >= 0 || inSearch)) listed[at + 1]?.focus();
  else if (event.key === "ArrowUp" && at >= 0) (listed[at - 1] ?? byId("search")).focus();
  else return;
  event.preventDefault();
};

byId("search").placeholder = rows.text ? 'Search words, "a phrase" or an id' : "Search for an id or a #label";
byId("search").value = ""; // A browser may restore the words of an earlier visit.
byId("search").oninput = startSearch;
drawPanel();
startMap();
setTimeout(drawSizes);
