"""Average precision and its intervals, proposal quality, error analysis, and detections in other tools' formats."""
