"""The course. The lessons import only these: the photograph, a way to show pictures, and the exercises' checks."""

from rcnn_lessons.checks import check, expect
from rcnn_lessons.pictures import OBJECTS, outlined, photograph, show

__all__ = ["OBJECTS", "check", "expect", "outlined", "photograph", "show"]
