"""Times one row on each side. Rows that need files get them in target/race."""

import os
import subprocess
import sys
import time
from pathlib import Path

from peer import commands, video
from peer.row import Mode, Row
from peer.timing import Timing, measure, modes
from safetensors.torch import save_file

BENCHES = Path(__file__).parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", BENCHES.parent / "target")).resolve()
FOLDER = TARGET / "race"
COMMANDS = ("train", "predict", "evaluate", "compare")
Command = list[str | Path]


def build() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    command = ["cargo", "build", "--quiet", "--release", "--workspace", "--bins", "--examples"]
    subprocess.run(command, cwd=BENCHES, check=True)


def run(command: Command, threads: str | None = None) -> tuple[str, Timing]:
    """The command's output, its time from start to end, and its peak memory."""
    environment = os.environ | ({"RAYON_NUM_THREADS": threads} if threads else {})
    # GNU time starts it, since a child of this process would begin with our own peak.
    timed: Command = ["time", "--format=%M", "--output", FOLDER / "peak", *command]
    start = time.perf_counter()
    done = subprocess.run(timed, cwd=BENCHES, env=environment, capture_output=True, check=False)
    milliseconds = 1e3 * (time.perf_counter() - start)
    if done.returncode:
        sys.exit(f"{command} failed: {done.stderr.decode()}")
    return done.stdout.decode(), Timing(milliseconds, int((FOLDER / "peak").read_text()) / 1024)


def clip(row: Row, quality: int = 20) -> Path:
    """The bundled footage as H.264, repeated and scaled to the row's size."""
    count, _, height, width = row.size
    path = FOLDER / f"{count}x{height}x{width}-{quality}.mp4"
    if not path.exists():
        source: Command = ["-loop", "1", "-i", video.FOOTAGE / "cockatoo/%03d.jpg"]
        shape = f"-frames:v {count} -s {width}x{height} -pix_fmt yuv420p -crf {quality}"
        run(["ffmpeg", *source, *shape.split(), path])
    return path


def with_file(row: Row) -> Row:
    if row.kind == "decode":
        path = clip(row)
    elif row.kind == "percepts":
        path = FOLDER / f"{row.words['model']}.safetensors"
        # Nothing may start PyTorch's threads in this process, whose children are forked.
        script = "import sys, contestants; contestants.save_resnet(*sys.argv[1:])"
        run([sys.executable, "-c", script, row.line, path])
    else:
        return row
    return Row(f"{row.line} file={os.path.relpath(path, BENCHES)}")


def save_resnet(line: str, path: str) -> None:
    save_file(video.resnet(Row(line)).state_dict(), path)


def command_lines(row: Row) -> tuple[Command, Command]:
    """Ours and the peer's. Each side's `train` makes the model that its other commands use."""
    clips = [clip(row)] + [clip(row, 30)] * (row.kind == "compare")
    model = FOLDER / "run/model.safetensors"
    if row.kind != "train" and not (model.exists() and (FOLDER / "model.pt").exists()):
        for command in command_lines(Row("train 8x3x64x64")):
            run(command)
    flags = {
        "train": [
            "--recipe=gdl-l1",
            f"--steps={commands.STEPS}",
            f"--out={model.parent}",
            "--overwrite",
            "--data",
        ],
        "predict": [
            f"--model={model}",
            f"--frames={commands.HORIZON}",
            f"--out={FOLDER / 'ours.mp4'}",
            "--input",
        ],
        "evaluate": ["--model", str(model), "flow", f"--stride={commands.STRIDE}", "--data"],
        "compare": [],
    }
    ours: Command = [TARGET / "release/examples" / row.kind, *flags[row.kind], *clips]
    return ours, [sys.executable, "-m", "peer.commands", row.kind, FOLDER, *clips]


def ours(row: Row) -> Timing:
    if row.kind in COMMANDS:
        return run(command_lines(row)[0])[1]
    program = "row-system-allocator" if "system-allocator" in row else "row"
    output, whole = run([TARGET / "release" / program, row.line], row.words.get("threads"))
    return Timing(float(output), whole.peak_mib)


def peer(row: Row) -> Timing:
    """The time of its fastest way in f32, and the memory of its leanest."""
    if row.kind in COMMANDS:
        # `compare` compiles, so it runs once more to fill the cache.
        return min(run(command_lines(row)[1])[1] for _ in range(1 + (row.kind == "compare")))
    timings = [timing for mode in modes(row) if (timing := measure(row, mode))]
    best = min(timings)
    best.peak_mib = min(timing.peak_mib for timing in timings)
    return best


def peer_in_bf16(row: Row, f32: Timing) -> str:
    """A CPU with no bf16 instructions lacks oneDNN's LSTM, and can take minutes on the rest."""
    if row.kind in (*COMMANDS, "flow", "decode"):
        return ""
    is_compiled = row.kind in ("loss", "metric")
    seconds = 0 if is_compiled else 0.5 + f32.milliseconds / 1e3
    try:
        timing = measure(row, Mode(bf16=True, compiled=is_compiled), seconds)
    except RuntimeError:
        return "fails"
    return figure(timing.milliseconds) if timing else f"over {figure(1e3 * seconds)}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
