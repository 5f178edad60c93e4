//! PSNR, SSIM and sharpness for candle, on whole frames or masked pixels
