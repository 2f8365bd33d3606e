version: v2
clean: true
inputs:
  - directory: ../../protos
managed:
  enabled: true
  override:
    # Your module's path, and the folder that `out` names below.
    - file_option: go_package_prefix
      value: example.com/tour/gen
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative
