"""What the command line, HTTP and notebooks all call."""
