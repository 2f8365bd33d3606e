PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CODEGEN := .tools/codegen
GENERATED ?= client

.PHONY: setup demo test test-system lint format protos bench soak check-image clean

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The demo needs the product alone, which installs much faster than the test tools.
$(BIN)/epsilond:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[server]'

demo: $(BIN)/epsilond
	$(BIN)/python examples/demo.py

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not system"

test-system: setup
	$(BIN)/pytest -m system

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# An old generator on purpose: its code runs on protobuf 5.26 and on everything since.
$(CODEGEN)/bin/protoc-gen-mypy:
	$(PYTHON) -m venv $(CODEGEN)
	$(CODEGEN)/bin/pip install --quiet grpcio-tools==1.63.0 mypy-protobuf==3.6.0 'setuptools<81'

protos: $(CODEGEN)/bin/protoc-gen-mypy
	PATH="$(CODEGEN)/bin:$$PATH" python -m grpc_tools.protoc --proto_path=protos \
		--python_out=$(GENERATED) --grpc_python_out=$(GENERATED) \
		--mypy_out=quiet:$(GENERATED) --mypy_grpc_out=quiet:$(GENERATED) protos/epsilond/v1/*.proto

bench: setup
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	$(BIN)/python -m benchmarks

soak: setup
	$(BIN)/python -m benchmarks.mixed_soak

check-image: setup
	deploy/check-image

clean:
	rm -rf $(VENV) .tools build dist
