"""Each side's k-means, from a tensor on the GPU to exact labels on the host.

As a program, it prints the seconds of a process's first fit, with the tool's imports and its compiling. PyTorch, which
makes the rows, is loaded beforehand: that is most of what e-means imports, and nothing of what gpuclust does.
"""

import sys
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch


def fit_emeans(folder, rows, k):
    if folder:
        sys.modules.setdefault("faiss", ModuleType("faiss"))  # The package imports faiss, but calls it only on the CPU.
        sys.path.insert(0, str(Path(folder).resolve().parent))
    model = import_module(Path(folder).name or "faiss.contrib.e_means").Emeans(
        rows.shape[1], k, assignment_backend="triton"
    )
    centres, _ = model.train(rows)
    model.assign(rows)[1].cpu()
    return centres.float().cpu().numpy()


def fit_gpuclust(rows, k, passes=300):
    from gpuclust import KMeans

    return KMeans(k, max_iter=passes, random_state=0, device="cuda").fit(rows).cluster_centers_


if __name__ == "__main__":
    side, (n, d, k), folder = sys.argv[1], map(int, sys.argv[2:5]), sys.argv[5]
    rows = torch.randn(n, d, device="cuda", dtype=torch.bfloat16)
    torch.cuda.synchronize()
    start = time.perf_counter()
    if side == "gpuclust":
        fit_gpuclust(rows, k)
    else:
        fit_emeans(folder, rows, k)
    print(time.perf_counter() - start)
