"""Speed, memory and accuracy figures. Run each as `python -m benchmarks.NAME`."""
