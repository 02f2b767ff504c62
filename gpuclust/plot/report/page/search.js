"use strict";
/* Searching for whole words, "a phrase", the start of a word*, an id or a #label. */

// In these scripts a word may begin anywhere, as there are no spaces or particles are joined on.
const UNSPACED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"];
const LETTER = `(?:(?![${UNSPACED.map((script) => `\\p{scx=${script}}`).join("")}])[\\p{L}\\p{N}\\p{M}])`;
const [STARTS_WORD, ENDS_WORD] = [`^${LETTER}`, `${LETTER}$`].map((source) => new RegExp(source, "u"));

const folded = (text) => text.normalize().toLowerCase();
let foldedRows;

/* For each term, the text that a row must hold, and the source of an expression that finds it as a whole word. */
function termsOf(query) {
  return [...folded(query).matchAll(/["“]([^"“”]*)["”]?|\S+/g)].flatMap(([word, phrase]) => {
    const isStart = phrase === undefined && /.\*$/.test(word);
    const text = (phrase ?? (isStart ? word.slice(0, -1) : word)).trim();
    const literal = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
    const before = STARTS_WORD.test(text) ? `(?<!${LETTER})` : "";
    const after = isStart ? `${LETTER}*` : ENDS_WORD.test(text) ? `(?!${LETTER})` : "";
    return text ? [{ part: text.split(/\s/)[0], source: before + literal + after }] : [];
  });
}

/* Null for an empty query. Otherwise the matching rows, a test of clusters' names, and what to mark in texts. */
function search(query) {
  query = query.trim();
  const terms = termsOf(query).map((term) => ({ ...term, pattern: new RegExp(term.source, "u") }));
  if (!terms.length) return null;
  foldedRows ??= (rows.text ?? rows.id).map(folded);
  const matches = (text) => terms.every(({ part, pattern }) => text.includes(part) && pattern.test(text));
  const ids = allRows.filter((row) => rows.id[row] === query);
  return {
    rows: [...new Set([...ids, ...allRows.filter((row) => matches(foldedRows[row]))])],
    isNamed: (cluster) =>
      `#${cluster.label}` === query || ((cluster.name || cluster.kind) && matches(folded(cluster.title))),
    marks: new RegExp(`(${terms.map((term) => term.source).join("|")})`, "iu"),
  };
}

/* A text as nodes, with the search's words marked. */
function marked(text) {
  if (!state.search) return [text];
  return text.split(state.search.marks).map((piece, at) => (at % 2 ? element("mark", piece) : piece));
}

function searchScope() {
  const held = allRows.length;
  const which =
    held < data.total ? `a sample: ${whole(held)} of the ${whole(data.total)} rows` : `all ${counted(held, "row")}`;
  return `The search covers ${which}${data.cut ? `, up to ${whole(data.cut)} characters of each` : ""}.`;
}

function searchSummary() {
  if (!state.search) return searchScope();
  const count = state.search.rows.length;
  const found = count
    ? `${counted(count, "row")} ${count === 1 ? "matches" : "match"}.`
    : "No row matches. Words match whole; end one with * to match its start.";
  return `${found} ${searchScope()}`;
}
