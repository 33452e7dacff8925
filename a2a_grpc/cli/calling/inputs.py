"""Reads a message's content from arguments, files and standard input."""

import os
import sys
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

from a2a_grpc.errors import A2AError, ConfigurationError, file_errors


def read_content(words: list[str], files: list[str], data: list[str]) -> list[object]:
    from a2a_grpc.agent.content import File

    content: list[object] = []
    if words == ["-"] or not (words or files or data or is_terminal(sys.stdin)):
        if text := standard_input().read().removesuffix("\n"):
            content.append(text)
    elif words:
        content.append(" ".join(words))
    for each in files:
        with file_errors("read", each):
            content.append(File(url=each) if "://" in each else File.read(each))
    content += [read_json_file(each[1:]) if each.startswith("@") else read_json(each, "--data") for each in data]
    if not content:
        raise ConfigurationError("there is nothing to send; give text, --file or --data, or pipe text in")
    return content


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def standard_input() -> Any:
    stdin: Any = sys.stdin or TextIOWrapper(BytesIO())  # Python has None for a closed one
    stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    return stdin


def read_json_file(path: str) -> Any:
    with file_errors("read", path):
        document = Path(path).read_bytes() if path != "-" else sys.stdin.buffer.read() if sys.stdin else b""
    return read_json(document, path)


def read_json(document: str | bytes, source: str) -> Any:
    from a2a_grpc.protocol.wire.protojson import loads

    try:
        return loads(os.fsencode(document))
    except A2AError as error:
        raise ConfigurationError(f"{source}: {error}") from None


def read_headers(lines: list[str]) -> dict[str, str]:
    from a2a_grpc.protocol.wire.grpc import merge_repeats

    if not all(":" in line for line in lines):
        raise ConfigurationError("a header is written as NAME:VALUE")
    pairs = (line.partition(":") for line in lines)
    return merge_repeats((name.strip().lower(), value.strip()) for name, _, value in pairs)
