"""Each row of rows.txt in PyTorch and OpenCV, as fast as a careful user would write it."""
