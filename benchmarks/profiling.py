"""Where a TensorFlow task spends its time."""

import collections
import tempfile
from pathlib import Path

import tensorflow as tf
from measuring import Task
from tensorflow.tsl.profiler.protobuf import xplane_pb2


def profile(title: str, task: Task, times: int = 1, shown: int = 6) -> None:
    """Prints the kinds of operation that take longest, as shares of all operations' time."""
    with tempfile.TemporaryDirectory() as scratch:
        with tf.profiler.experimental.Profile(scratch):
            for _ in range(times):
                task()
        space = xplane_pb2.XSpace.FromString(next(Path(scratch).rglob("*.xplane.pb")).read_bytes())
    spent = collections.Counter()
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            name, _, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
            if name and kind.isidentifier() and ":" not in name:
                spent[kind.removeprefix("_MklNative").removeprefix("_Mkl")] += event.duration_ps
    shares = (f"{kind} {time / spent.total():.0%}" for kind, time in spent.most_common(shown))
    print(f"\nProfile of {title.lower()}:", ", ".join(shares), flush=True)
