"""Each module is a program: python -m benchmarks.NAME DATA WORK. See docs/benchmarks.md."""
