//! The multi-scale video generator of Mathieu, Couprie and LeCun, for candle
