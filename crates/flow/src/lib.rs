//! Dense optical flow, and extrapolation along it, for candle
