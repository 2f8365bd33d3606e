"""Writes docs/api.md from the comments in protos/. With --check, fails if the page is stale."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

ROOT = Path(__file__).resolve().parents[1]
COMMAND = ".venv/bin/python scripts/api_reference.py"
INTRODUCTION = f"""\
# API reference

> This page is generated from the comments in [protos/](../protos). Do not edit it: change a proto
> and run `{COMMAND}`.

Every name is in the package `epsilond.v1`. `optional` marks a field that can tell unset from zero;
its description says whether it is required. [Other languages](other-languages.md) shows how to
generate a client, retry safely and read an error."""

# Where a declaration is in its file: field numbers of the descriptors, each with an index.
Place = tuple[int, ...]


class Chapter:
    """The part of the page that describes one proto file."""

    def __init__(self, file: FileDescriptorProto) -> None:
        self.file = file
        self.title = Path(file.name).name
        self._comments = {
            tuple(location.path): location.leading_comments + location.trailing_comments
            for location in file.source_code_info.location
        }

    def blocks(self) -> Iterator[str]:
        yield f"## {self.title}"
        for index, service in enumerate(self.file.service):
            yield from self._service(service, (FileDescriptorProto.SERVICE_FIELD_NUMBER, index))
        for index, enum in enumerate(self.file.enum_type):
            yield from self._enum(enum, (FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER, index))
        for index, message in enumerate(self.file.message_type):
            place = (FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER, index)
            yield from self._message(message, place)

    def contents_row(self) -> list[str]:
        services = [service.name for service in self.file.service]
        enums = [enum.name for enum in self.file.enum_type]
        messages = [message.name for message in self.file.message_type]
        return [link(self.title), ", ".join(map(link, services or enums + messages))]

    def _service(self, service: ServiceDescriptorProto, place: Place) -> Iterator[str]:
        yield from self._heading(service.name, place)
        rows = (
            [
                f"`{method.name}`",
                "stream of " * method.client_streaming + self._named(method.input_type),
                "stream of " * method.server_streaming + self._named(method.output_type),
                self._cell((*place, ServiceDescriptorProto.METHOD_FIELD_NUMBER, index)),
            ]
            for index, method in enumerate(service.method)
        )
        yield table(["Method", "Request", "Response", "Description"], rows)

    def _enum(self, enum: EnumDescriptorProto, place: Place, scope: str = "") -> Iterator[str]:
        yield from self._heading(scope + enum.name, place)
        rows = (
            [
                f"`{value.name}`",
                str(value.number),
                self._cell((*place, EnumDescriptorProto.VALUE_FIELD_NUMBER, index)),
            ]
            for index, value in enumerate(enum.value)
        )
        yield table(["Value", "Number", "Description"], rows)

    def _message(self, message: DescriptorProto, place: Place, scope: str = "") -> Iterator[str]:
        name = scope + message.name
        yield from self._heading(name, place)
        if message.field:
            yield table(["Field", "Type", "Description"], self._fields(message, place))
        for index, enum in enumerate(message.enum_type):
            inside = (*place, DescriptorProto.ENUM_TYPE_FIELD_NUMBER, index)
            yield from self._enum(enum, inside, f"{name}.")
        for index, nested in enumerate(message.nested_type):
            if not nested.options.map_entry:
                inside = (*place, DescriptorProto.NESTED_TYPE_FIELD_NUMBER, index)
                yield from self._message(nested, inside, f"{name}.")

    def _fields(self, message: DescriptorProto, place: Place) -> Iterator[list[str]]:
        introduced = set()
        for index, field in enumerate(message.field):
            # The compiler wraps each `optional` field in a oneof of its own, which nobody wrote.
            is_choice = field.HasField("oneof_index") and not field.proto3_optional
            if is_choice and field.oneof_index not in introduced:
                introduced.add(field.oneof_index)
                oneof = (*place, DescriptorProto.ONEOF_DECL_FIELD_NUMBER, field.oneof_index)
                name = message.oneof_decl[field.oneof_index].name
                yield [f"`{name}`", "one of", self._cell(oneof)]
            yield [
                "↳ " * is_choice + f"`{field.name}`",
                self._field_type(field, message),
                self._cell((*place, DescriptorProto.FIELD_FIELD_NUMBER, index)),
            ]

    def _field_type(self, field: FieldDescriptorProto, message: DescriptorProto) -> str:
        for entry in message.nested_type:
            if entry.options.map_entry and field.type_name.endswith(f".{entry.name}"):
                key, value = (self._field_type(part, entry) for part in entry.field)
                return f"map of {key} to {value}"
        scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        kind = self._named(field.type_name) if field.type_name else scalar
        if field.label == FieldDescriptorProto.LABEL_REPEATED:
            return f"repeated {kind}"
        return "optional " * field.proto3_optional + kind

    def _named(self, full_name: str) -> str:
        name = full_name.removeprefix(f".{self.file.package}.")
        return link(name) if name != full_name else full_name.removeprefix(".")

    def _heading(self, name: str, place: Place) -> Iterator[str]:
        yield f"### {name}"
        yield from paragraphs(self._comments[place])

    def _cell(self, place: Place) -> str:
        return " ".join(" ".join(paragraphs(self._comments[place])).split()).replace("|", r"\|")


def paragraphs(comment: str) -> list[str]:
    """A comment as Markdown. Its `code` stays code, and a formula's * or < stays text."""
    text = re.sub(r"(`[^`]*`)|[*<\[\\]", lambda found: found[1] or "\\" + found[0], comment)
    text = "\n".join(line.removeprefix(" ") for line in text.splitlines())
    return [paragraph for paragraph in text.split("\n\n") if paragraph]


def link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace('.', '')})"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def compiled_protos() -> FileDescriptorSet:
    search_path = os.pathsep.join([*os.get_exec_path(), str(ROOT / ".tools/conda/bin")])
    if (buf := shutil.which("buf", path=search_path)) is None:
        sys.exit("buf is not on PATH: .ci/install-tools installs it")
    command = [buf, "build", "--as-file-descriptor-set", "--exclude-imports", "--output=-"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit("the protos do not compile")
    return FileDescriptorSet.FromString(done.stdout)


def page(protos: FileDescriptorSet) -> str:
    services_first = sorted(protos.file, key=lambda file: (not file.service, file.name))
    chapters = [Chapter(file) for file in services_first]
    contents = table(["File", "Holds"], (chapter.contents_row() for chapter in chapters))
    blocks = (block for chapter in chapters for block in chapter.blocks())
    return "\n\n".join([INTRODUCTION, contents, *blocks]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    check = parser.parse_args().check
    path, text = ROOT / "docs/api.md", page(compiled_protos())
    if not check:
        path.write_text(text, encoding="utf-8")
    elif not path.exists() or path.read_text(encoding="utf-8") != text:
        sys.exit(f"docs/api.md is stale: run {COMMAND}")


if __name__ == "__main__":
    main()
