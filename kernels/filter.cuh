// The fp16 filter: it scores rows against columns on the tensor cores, and hands the scores to an epilogue while they
// are still in registers. bound.cuh says what a score proves. Each of its two main loops gives:
//
//   FILTER_THREADS            the size of a block
//   OWN_ROWS, own_row(i)      the rows of a work item that a thread has; the 4 lanes of a quad have the same
//   own_column(g)             the first column in a tile of each of its OWN_GROUPS
//   own_part()                which of the PARTS quads that have the same rows it is in
//   run_filter<Epilogue>(job, arguments)
//
// For each work item, a thread makes an Epilogue(job, item, arguments), calls take(i, g, tile, scores) for each of its
// rows and groups in each tile, and then finish(). Groups that hold only padding may be skipped.
#pragma once
#include "filter_tiles.cuh"

#ifdef WARPGROUPS
#include "filter_wgmma.cuh"
#else
#include "filter_mma.cuh"
#endif
