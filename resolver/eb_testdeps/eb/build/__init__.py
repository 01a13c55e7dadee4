"""What happens inside `eb`: the early check, the test steps, and their records."""
