"""Finds which Python version wrote the bytecode in a format-1 pickle, without loading the pickle."""

import pickletools

from stackyard.store.bytecode import PYTHON_VERSION, PythonVersionError

# Every code object holds the instruction RESUME 0, whose opcode differs between versions.
_RESUME_OPCODES = {151: "3.11 or 3.12", 149: "3.13", 128: "3.14"}
# The number of inline cache entries after an opcode, in (3.11, 3.12): BINARY_SUBSCR, FOR_ITER, LOAD_ATTR, COMPARE_OP,
# LOAD_GLOBAL and CALL.
_CACHE_COUNTS = {25: (4, 1), 93: (0, 1), 106: (4, 9), 107: (2, 1), 116: (5, 4), 171: (4, 3)}
# These have the same meaning in 3.11 and 3.12: CACHE, POP_TOP, UNARY_NEGATIVE, RETURN_VALUE, LOAD_CONST, BINARY_OP,
# LOAD_FAST, STORE_FAST, LOAD_DEREF, COPY_FREE_VARS and RESUME.
_COMMON_OPCODES = {0, 1, 11, 83, 100, 122, 124, 125, 137, 149, 151}
_RETURN_CONST_3_12 = 121
_INTEGER_ARGUMENT_COUNT = 6  # of `CodeType`, before the bytecode


def detect_python_version(content: bytes) -> str | None:
    """Return the Python version of the bytecode in the pickle `content`, or None if it holds no bytecode."""
    if b"CodeType" not in content:
        return None
    bytecodes, integer_count = [], 0
    for opcode, argument, _ in pickletools.genops(content):
        if isinstance(argument, bytes) and integer_count >= _INTEGER_ARGUMENT_COUNT:
            bytecodes.append(argument)
        if opcode.name != "FRAME":
            integer_count = integer_count + 1 if opcode.name.startswith("BININT") else 0
    return detect_bytecode_version(b"".join(bytecodes))


def detect_bytecode_version(bytecode: bytes) -> str:
    instructions = list(zip(bytecode[::2], bytecode[1::2], strict=False))
    versions = (
        _RESUME_OPCODES[opcode] for opcode, argument in instructions if opcode in _RESUME_OPCODES and not argument
    )
    version = next(versions, "of an unknown version")
    if version != "3.11 or 3.12":
        return version
    opcodes = bytecode[::2]
    for index, opcode in enumerate(opcodes):
        if opcode in _CACHE_COUNTS:
            following = opcodes[index + 1 :]
            cache_count = len(following) - len(following.lstrip(b"\0"))
            return "3.12" if cache_count == _CACHE_COUNTS[opcode][1] else "3.11"
    if _RETURN_CONST_3_12 in opcodes or set(opcodes) <= _COMMON_OPCODES:
        return "3.12"
    return version


def require_current_bytecode(content: bytes) -> None:
    """Raise PythonVersionError if the pickle `content` holds bytecode from another Python version."""
    version = detect_python_version(content)
    if version is not None and version != PYTHON_VERSION:
        raise PythonVersionError("A function from a notebook", version)
