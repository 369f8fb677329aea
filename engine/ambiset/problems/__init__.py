"""What solvers solve: small frozen records of arrays and components. Each module is public."""
