"use strict";
/* The data:
 *   pairs           by rising similarity: similarity, droppedId, keptId, isMatch and, if there are texts,
 *                   droppedText and keptText. They are a random sample if there are fewer than `dropped`.
 *   edges, counts   the histogram of all dropped rows' similarities */
const { pairs, edges, counts } = data;
const allPairs = pairs.similarity.map((_, pair) => pair);
const slider = byId("threshold");

const wordsOf = (text) => text.split(/([\p{L}\p{N}\p{M}]+)/u);

/* One row of a pair, with the words that the other row lacks marked. */
function side(pair, which, other) {
  const id = element(
    "span.remark",
    `${which === "kept" ? (pairs.isMatch[pair] ? "In the other set" : "Kept") : "Dropped"} · `,
    usersText("span", pairs[`${which}Id`][pair]),
  );
  const [text, otherText] = [which, other].map((name) => pairs[`${name}Text`]?.[pair]);
  if (!text) return element(`div.${which}`, id);
  const shared = new Set(wordsOf((otherText || text).toLowerCase()));
  const words = wordsOf(text).map((word, at) =>
    at % 2 && !shared.has(word.toLowerCase()) ? element("mark", word) : word,
  );
  return element(`div.${which}`, id, usersText("span.text", ...words));
}

function pairItem(pair) {
  const similarity = element("strong.similarity", pairs.similarity[pair].toFixed(4));
  return element("li.pair", similarity, side(pair, "dropped", "kept"), side(pair, "kept", "dropped"));
}

function showFrom(bin) {
  const above = counts.slice(bin).reduce((sum, count) => sum + count, 0);
  const shown = allPairs.filter((pair) => bin === 0 || pairs.similarity[pair] >= edges[bin]);
  slider.value = bin;
  slider.ariaValueText = byId("threshold-value").value = String(edges[bin]);
  byId("above").textContent = data.dropped
    ? `${whole(above)} of the ${counted(data.dropped, "dropped row")} ${above === 1 ? "is" : "are"} at least this similar.`
    : "No row was dropped.";
  byId("pairs").replaceChildren(growingList(shown, pairItem, 30));
  const trace = {
    x: edges.slice(0, -1),
    y: counts,
    offset: 0,
    marker: { color: counts.map((_, at) => (at < bin ? PALE_GREY : ACCENT)) },
    hovertemplate: "%{y:,} rows<extra></extra>",
  };
  barChart("histogram", trace, chartAxis("cosine similarity", { range: [edges[0], 1] }), "rows");
}

byId("scope").textContent = [
  allPairs.length < data.dropped
    ? `A random sample of ${whole(allPairs.length)} of the ${whole(data.dropped)} pairs.`
    : `All ${counted(data.dropped, "pair")}.`,
  pairs.droppedText && "Words that the other row lacks are marked.",
  data.cut && `Texts are cut at ${whole(data.cut)} characters.`,
]
  .filter(Boolean)
  .join(" ");
slider.max = counts.length - 1;
slider.oninput = () => showFrom(Number(slider.value));
showFrom(0);
byId("histogram").on("plotly_click", ({ points }) => showFrom(points[0].pointNumber));
