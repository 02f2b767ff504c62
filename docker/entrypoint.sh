#!/bin/sh
# Numba caches code for one CPU model. Naming a family of CPUs lets the code that was compiled into the image run on
# any of them. compile_ahead.py names the same two. Other CPUs compile on first use.
if [ -z "${NUMBA_CPU_NAME:-}" ]; then
  if grep -qw avx512_vnni /proc/cpuinfo; then
    export NUMBA_CPU_NAME=x86-64-v4 NUMBA_CPU_FEATURES=+avx2,+f16c,+fma,+avx512vnni
  elif grep -qw avx2 /proc/cpuinfo; then
    export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=+avx2,+f16c,+fma
  fi
fi
exec "$@"
