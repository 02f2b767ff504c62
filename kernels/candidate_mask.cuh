// A candidate mask has two bits for each pair of a query and a column. A filter writes it, and a search reads it.
// A word covers 16 columns: bit j says that column j may be within the pruning radius, bit 16 + j that it surely is.
#pragma once

constexpr int PAIRS_PER_WORD = 16;
