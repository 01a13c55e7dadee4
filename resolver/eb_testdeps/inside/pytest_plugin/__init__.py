"""The pytest plugins. `entry` starts the one that writes the ledger; `collect_only` is the one for the check."""
