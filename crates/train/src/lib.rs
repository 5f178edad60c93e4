//! A fused Adam, schedules, a training loop and model files for candle
