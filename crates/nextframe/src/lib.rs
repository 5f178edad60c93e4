//! Video prediction on candle
