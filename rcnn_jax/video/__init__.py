"""Video, through PyAV, which is imported only when a file is opened."""

from rcnn_jax.video.detection import VideoRun, detect_video, run_videos
from rcnn_jax.video.reading import Frame, Video
from rcnn_jax.video.writing import write_video

__all__ = ["Frame", "Video", "VideoRun", "detect_video", "run_videos", "write_video"]
