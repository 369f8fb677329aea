"""Speed benchmarks and calibration studies. `python -m benchmarks --help` lists them."""
