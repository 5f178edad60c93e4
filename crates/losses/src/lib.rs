//! Fused image losses for candle: MSE, lp and the gradient difference loss
