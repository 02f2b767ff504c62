// Marks are two bits for each pair of a query and a column, which one kernel writes and a search then reads.
// A word covers 16 columns: bit j says that column j may be within the query's reach, bit 16 + j that it surely is.
#pragma once

constexpr int PAIRS_PER_WORD = 16;
