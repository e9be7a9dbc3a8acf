"""What a sweep will run, whether that can work, and on what hardware. It starts nothing."""
