"""Times a row in a process of its own, so that its memory, threads and failures are its own."""

import math
import multiprocessing
import resource
import signal
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection

import cv2
import torch
import torch._inductor.compile_fx  # Imported once here, and not in every process.

from . import convolution, lstm, multiscale, pixels, video
from .row import Mode, Row, Work, keep_pages

KINDS: dict[str, Callable[[Row, Mode], Work]] = {
    "loss": pixels.loss,
    "metric": pixels.metric,
    "conv": convolution.layer,
    "generator": multiscale.generator,
    "discriminator": multiscale.discriminator,
    "adversarial": multiscale.adversarial,
    "lstm": lstm.composite,
    "flow": video.flow,
    "decode": video.decode,
    "percepts": video.percepts,
}


@dataclass(order=True)
class Timing:
    milliseconds: float
    peak_mib: float = math.nan
    products: float = 0
    traffic: float = 0


def median_milliseconds(step: Callable[[], object], least: int) -> float:
    start, times = time.perf_counter(), list[float]()
    while len(times) < least or time.perf_counter() - start < 0.6:
        before = time.perf_counter()
        step()
        times.append(time.perf_counter() - before)
    return 1e3 * statistics.median(times)


def resident_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run(row: Row, mode: Mode, patience: float, results: Connection) -> None:
    keep_pages()
    warnings.simplefilter("ignore")
    if "threads" in row:
        torch.set_num_threads(row.number("threads"))
        cv2.setNumThreads(row.number("threads"))
    idle, work = resident_mib(), KINDS[row.kind](row, mode)
    start = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, patience)
    work.step()
    signal.setitimer(signal.ITIMER_REAL, 0)
    # The heap can grow for several iterations, which fresh pages make up to four times as slow.
    peaks = [idle, idle, resident_mib()]
    while time.perf_counter() - start < 0.2 or (not mode.bf16 and peaks[-1] > peaks[-3] + 16):
        work.step()
        peaks.append(resident_mib())
    milliseconds = median_milliseconds(work.step, 1 if mode.bf16 else 3)
    results.send(Timing(milliseconds, resident_mib() - idle, work.products, work.traffic))


def measure(row: Row, mode: Mode, patience: float = 0) -> Timing | None:
    """Nothing, if the first iteration takes longer than any `patience`, in seconds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)
    process = context.Process(target=run, args=(row, mode, patience, sender))
    process.start()
    process.join()
    if process.exitcode == -signal.SIGALRM:
        return None
    if process.exitcode:
        raise RuntimeError(f"the peer failed on {row.line}")
    timing: Timing = receiver.recv()
    return timing


def modes(row: Row) -> list[Mode]:
    """The f32 modes worth timing. Compiling gains nothing where wide layers take all the time."""
    if row.kind in ("loss", "metric"):
        return [Mode(compiled=True)] + [Mode()] * (math.prod(row.size) < 1e5)
    is_light = row.kind == "generator" and row.words["model"] != "paper" or "peepholes" in row
    # Packing the weights counts only where there are few pixels to each.
    is_small = row.kind in ("conv", "generator", "lstm") and math.prod(row.size) < 2e5
    freezes = is_small and "train" not in row
    return [Mode()] + [Mode(compiled=True)] * is_light + [Mode(frozen=True)] * freezes
