# Everything that these targets install or build goes into WORK.
WORK ?= $(CURDIR)/.work
PYTHON ?= python3
# The GPU trial's kit, and the folder for what the trial saw.
KIT ?= $(CURDIR)/gpu-kit
OUT ?= $(CURDIR)/gpu-trial
export WORK PYTHON

.PHONY: demo docs test test-long test-upstream gpu-kit test-gpu lint benchmark setup clean

demo: setup
	@scripts/with-tools scripts/demo

# Many tests wait for a time limit or for Slurm, so it takes three workers to keep two cores busy.
test: setup
	@scripts/with-tools python -m pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-long: setup
	@scripts/with-tools python -m pytest -n 2 --dist loadgroup --no-loadscope-reorder -m long $(ARGS)

test-upstream: setup
	@scripts/with-tools python -m pytest -n 2 -m '' tests/upstream $(ARGS)

gpu-kit:
	@scripts/pack-gpu-kit "$(KIT)"

# This runs offline, so it cannot pack the kit. PYTHON is the Python that has jax.
test-gpu:
	@test -d "$(KIT)/trial" || { echo "there is no kit in $(KIT); run 'make gpu-kit' where there is a network" >&2; exit 1; }
	@"$(PYTHON)" "$(KIT)/trial" "$(OUT)"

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
