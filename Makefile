# Everything that these targets install or build goes into WORK.
WORK ?= $(CURDIR)/.work
PYTHON ?= python3
export WORK PYTHON

.PHONY: demo docs test test-long test-upstream lint benchmark setup clean

demo: setup
	@scripts/with-tools scripts/demo

# Many tests wait for a time limit or for Slurm, so it takes three workers to keep two cores busy.
test: setup
	@scripts/with-tools python -m pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-long: setup
	@scripts/with-tools python -m pytest -n 2 -m long $(ARGS)

test-upstream: setup
	@scripts/with-tools python -m pytest -n 2 -m '' tests/upstream $(ARGS)

lint: setup
	@scripts/with-tools ruff check
	@scripts/with-tools ruff format --check
	@scripts/with-tools mypy

docs: setup
	@scripts/with-tools python scripts/write_schema.py >"$(WORK)/schema.json"
	@scripts/with-tools python scripts/write_reference.py >"$(WORK)/reference.md"
	@cp "$(WORK)/schema.json" resolver/eb_testdeps/record/ && cp "$(WORK)/reference.md" docs/

benchmark: setup
	@scripts/with-tools python benchmarks/run.py $(ARGS)

setup:
	@scripts/setup

clean:
	rm -rf "$(WORK)"
