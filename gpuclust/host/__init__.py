"""What host code anywhere may use: compiling, threads, SIMD, union-find and top-k lists."""
