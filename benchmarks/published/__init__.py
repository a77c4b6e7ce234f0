"""Models as their own libraries define them, in f32, int8 and bf16, against Tegula's peers."""
