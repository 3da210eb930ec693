"""Small videos, written with PyAV alone."""

from fractions import Fraction

import av
import numpy as np

COLOURS = np.uint8([[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (230, 230, 40)]])


def quarters(height=48, width=64):
    """Four colours, which show any turn or flip."""
    return COLOURS[np.arange(height)[:, None] * 2 // height, np.arange(width) * 2 // width]


def write_clip(
    path, images, times=None, codec="libx264", turn=(), beep=None, sound="aac", start=0, muxing=None, **settings
):
    """`turn` is degrees counter-clockwise, then flips. `beep` is when a tone starts, in sound that begins at 0.2 s."""
    times = np.arange(len(images)) / 10 if times is None else times
    base = Fraction(1, 10 if path.suffix in (".avi", ".h264") else 1000)
    with av.open(path, "w", container_options=muxing or {}) as file:
        stream = file.add_stream(codec, 10)
        defaults = {"pix_fmt": "yuv420p", "time_base": base, "height": images[0].shape[0], "width": images[0].shape[1]}
        for name, value in (defaults | settings).items():
            setattr(stream.codec_context, name, value)
        if turn:
            stream.set_display_rotation(*turn)
        if beep is not None:
            _write_sound(file, sound, start, beep, max(times[-1] + 0.1, 0.3))
        for image, time in zip(images, times, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(
                format=stream.codec_context.pix_fmt,
                dst_colorspace={1: "ITU709", 9: "BT2020"}.get(settings.get("colorspace")),
                dst_color_range=settings.get("color_range", 1),
            )
            frame.pts, frame.time_base = round((start + time) / base), base
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def _write_sound(file, codec, start, beep, end):
    rate, options = 16_000, {"aac_coder": "fast"} if codec == "aac" else {}  # the default coder can hang
    stream, times = file.add_stream(codec, rate, options, layout="mono"), np.arange(0.2, end, 1 / rate)
    tone = np.float32(0.5 * np.sin(2 * np.pi * 440 * times) * (times >= beep))
    frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
    frame.sample_rate, frame.pts, frame.time_base = rate, round((start + 0.2) * rate), Fraction(1, rate)
    file.mux(stream.encode(frame) + stream.encode(None))


def beep_time(path):
    """When the tone starts, and when the sound ends."""
    with av.open(path) as file:
        frames = list(file.decode(audio=0))
    samples, rate = np.hstack([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate
    return frames[0].time + np.argmax(abs(samples) > 0.1) / rate, frames[0].time + len(samples) / rate
