PYTHON ?= python3
VENV := .venv
ALL := .venv-all

.PHONY: demo test test-long test-slow test-all lint bench install pins stubs

demo: $(VENV)/.ready  ## on Python's own manual: a tokenizer, two phases of a mix, and a crawl's way to a batch
	$(VENV)/bin/python examples/demo.py demo

test: $(VENV)/.ready  ## the quick suite: no torch, no network
	$(VENV)/bin/pytest -q -n 2

test-long: $(VENV)/.ready  ## the rest of what needs neither: mostly whole jobs, and property tests of them
	$(VENV)/bin/pytest -q -n 2 -m 'long and not slow'

test-slow: $(ALL)/.ready  ## trainers' readers, Hub tokenizers, clusters, installation, memory limits
	$(ALL)/bin/pytest -q -n 2 --dist loadfile -m slow

test-all: test test-long test-slow

lint: $(VENV)/.ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/python -m tools.stubs | diff tokenloom/_keywords.pyi - || { echo 'Run make stubs.'; false; }
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/python -m tools.circles

bench: $(ALL)/.ready  ## CORPUS=folder holding english/, world/ and code/; any that is missing is built
	$(ALL)/bin/uv pip install -q --python $(ALL)/bin/python --compile-bytecode -c requirements.txt -r requirements-bench.txt
	$(ALL)/bin/python -m benchmarks $(or $(CORPUS),.bench/corpus) $(ARGS)

install: $(VENV)/.ready

stubs: $(VENV)/.ready  ## rewrite the keywords that editors see, after a change to a setting
	$(VENV)/bin/python -m tools.stubs > tokenloom/_keywords.pyi

pins: $(VENV)/.ready  ## rewrite the pinned requirements
	$(VENV)/bin/uv pip compile -q --no-header --no-annotate --universal --python-version 3.11 setup.py -o requirements.txt

# uv installs in seconds what takes pip minutes. Compiled bytecode halves the time that Beam takes to import.
define install
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Set PYTHON.")'
	test -x $(1)/bin/pip || $(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install -q uv
	$(1)/bin/uv pip install -q --python $(1)/bin/python --compile-bytecode $(2) -e .
	$(1)/bin/python -m compileall -q tokenloom pipelines transforms tokenizer corpusio
endef

$(VENV)/.ready: setup.py requirements.txt requirements-dev.txt
	$(call install,$(VENV),-r requirements.txt -r requirements-dev.txt)
	touch $@

# litdata brings torchvision, which breaks the import of transformers unless it matches torch. Nothing here needs it.
$(ALL)/.ready: setup.py requirements.txt requirements-dev.txt requirements-slow.txt requirements-readers.txt
	$(call install,$(ALL),-r requirements.txt -r requirements-dev.txt -r requirements-slow.txt)
	$(ALL)/bin/uv pip uninstall -q --python $(ALL)/bin/python torchvision
	$(ALL)/bin/uv pip install -q --python $(ALL)/bin/python --compile-bytecode --no-deps -r requirements-readers.txt
	touch $@
