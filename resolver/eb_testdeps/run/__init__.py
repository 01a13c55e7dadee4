"""Running the tests: plan, environment, supervision and ledger."""
