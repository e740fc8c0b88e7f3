"""What is measured, and the targets. A scenario takes the bench and writes to its report."""
