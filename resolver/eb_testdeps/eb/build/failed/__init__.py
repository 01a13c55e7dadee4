"""What a build that fails in its tests leaves behind, so that `test`, `triage` and `finish` can go on with it."""
