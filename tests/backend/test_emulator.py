"""The emulator catches the faults that it is there to catch."""

import numpy as np
import pytest

pytest.importorskip("cupy")

from gpuclust.backend import get_backend
from gpuclust.backend.cuda import launch
from gpuclust.backend.protocol import Detail
from tests.emulator import stand_in as xp
from tests.emulator.machine import ORDERS
from tests.emulator.plug import forget_card

pytestmark = pytest.mark.cuda


def finds_nearest_centres(emulator, d):
    """Under every order of threads."""
    random, backend = np.random.default_rng(0), get_backend("cuda")
    rows, centres = random.normal(size=(130, d)), random.normal(size=(300, d))
    expected = np.square(rows[:, None] - centres).sum(axis=2).argmin(axis=1)
    for emulator.order in ORDERS:
        try:
            found = backend.points(rows).nearest(backend.asarray(centres), detail=Detail.DISTANCES)
        except RuntimeError as error:
            assert "could not build" not in str(error)
            return False
        if (found.labels.get() != expected).any():
            return False
    return True


@pytest.mark.parametrize(
    ("capability", "d", "sound", "faulty"),
    [
        (86, 2, "__syncthreads();  // The previous centres", "//"),
        (86, 2, "__syncthreads();  // These centres", "//"),
        (86, 2, "if (i < count) out.store", "out.store"),
        (86, 140, "__syncthreads();  // The next slice", "//"),
        (86, 140, "wait_for_copies<STAGES - 2>()", "wait_for_copies<STAGES - 1>()"),
        (90, 300, "wait_for_phase(ring.emptied(slice), slice / STAGES + 1);", ""),
        (90, 300, "if (step) warp_arrives(ring.emptied(slice - 1));", ""),
        (90, 300, "      finish_products(dots);", ""),
    ],
)
def test_a_missing_barrier_wait_or_bounds_check_fails(emulator, monkeypatch, capability, d, sound, faulty):
    emulator.capability = capability
    assert finds_nearest_centres(emulator, d)
    source_of = launch.source_of
    monkeypatch.setattr(launch, "source_of", lambda file: source_of(file).replace(sound, faulty))
    forget_card()
    assert not finds_nearest_centres(emulator, d)


@pytest.mark.parametrize(("capability", "nvrtc_version"), [(75, (13, 0)), (90, (12, 8))])
def test_older_cards_and_compilers_take_the_plain_loop(emulator, capability, nvrtc_version):
    emulator.capability, emulator.nvrtc_version = capability, nvrtc_version
    assert not launch.current_card().warpgroups and finds_nearest_centres(emulator, 140)


@pytest.mark.parametrize(
    "misuse",
    [
        "device + host",
        "host + device",
        "np.asarray(device)",
        "host[device.argmax()]",
        "xp.sum(host)",
        "xp.concatenate([device, host])",
        "xp.zeros(device.argmax())",
        "xp.lexsort((device, device))",
        "xp.nanpercentile(device, 5)",
        "xp.sum(device, where=True)",
        "xp.add(device, 1, where=device > 0)",
        "xp.minimum.accumulate(device)",
        "xp.argsort(device, kind='quicksort')",
        "device.sum(initial=0)",
        "device.__setitem__(slice(None), host)",
        "device.__setitem__(xp.zeros(4, int), device + 0)",
    ],
)
def test_the_stand_in_refuses_what_cupy_would(misuse):
    with pytest.raises((TypeError, AttributeError, ValueError, NotImplementedError)):
        eval(misuse, {"np": np, "xp": xp, "host": np.arange(4.0), "device": xp.arange(4.0)})


def test_the_stand_in_has_no_runtime_names_of_its_own():
    import cupy

    for name, ours in vars(xp.cuda).items():
        if getattr(ours, "__module__", None) == xp.cuda.__name__:
            members = {member for member in vars(ours) if not member.startswith("_")}
            assert members <= set(dir(getattr(cupy.cuda, name)))


def test_launch_arguments_are_checked(emulator):
    code = "__global__ void fill(double* out, long long count) { if (threadIdx.x < count) out[threadIdx.x] = 1; }"
    fill, out = xp.RawModule(code=code, name_expressions=["fill"]).get_function("fill"), xp.zeros(4)
    fill((1,), (32,), (out, 4))
    assert out.tolist() == [1] * 4
    for arguments in [(out,), (out, np.int32(4)), (out.astype("f4"), 4), (out[::2], 2), (np.zeros(4), 4)]:
        with pytest.raises(TypeError):
            fill((1,), (32,), arguments)
    with pytest.raises(RuntimeError, match="illegal"):
        fill((1,), (32,), (out, 5))
    with pytest.raises(ValueError, match="shared memory"):
        fill((1,), (32,), (out, 4), shared_mem=50_000)
