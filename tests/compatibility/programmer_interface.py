"""Lists what trainers and gRPC clients rely on beside the ABI, for test_baselines.py."""

import inspect
import re

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from grpc_tools import protoc
from support.processes import HIDES_GRPC, ROOT


def found(pattern, path):
    return re.findall(pattern, (ROOT / path).read_text(), re.MULTILINE)


def constants(processes):
    """The header's macros, which abidiff does not see, and the numbers in a frame."""
    macros = found(r"^#define (PS_(?!EXPORT)\w+) +([^\\/\n]*)", "src/client/psclient.h")
    numbers = found(r"^ +((?:OP|RECORD)_\w+) = ([^,]+),", "src/common/wire/frame.h")
    return {f"{name} {value}".strip() for name, value in macros + numbers}


def variables(processes):
    return set(found(r'"(PS_[A-Z_]+)"', "src/client/runtime/config.c"))


def lines_of(scope, messages, enums):
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name
        for field in message.field:
            kind = field.type_name[1:] or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
            repeated = " repeated" * (field.label == field.LABEL_REPEATED)
            oneof = (
                f" in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
            )
            yield f"{name}.{field.name} = {field.number}{repeated} {kind}{oneof}"
        yield from lines_of(name, message.nested_type, message.enum_type)


def protos(processes):
    descriptors, sources = processes.directory / "descriptors", map(str, ROOT.glob("protos/*.proto"))
    assert protoc.main(["protoc", f"-I{ROOT}/protos", f"--descriptor_set_out={descriptors}", *sources]) == 0
    for file in FileDescriptorSet.FromString(descriptors.read_bytes()).file:
        yield from lines_of(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for method in service.method:
                request = "stream " * method.client_streaming + method.input_type[1:]
                reply = "stream " * method.server_streaming + method.output_type[1:]
                yield f"{file.package}.{service.name}/{method.name}({request}) {reply}"


def parameters_of(name, function):
    """A line for each, so that one with a default may be added at the end, or as a keyword."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = []
    for place, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} takes {each.replace(annotation=each.empty)}"
            continue
        if each.default is each.empty:
            needed.append(each.name)
        where = "" if each.kind == each.KEYWORD_ONLY else f" at {place}"
        yield f"{name} takes {each.replace(annotation=each.empty)}{where}"
    yield f"{name}({', '.join(needed)})"


def members_of(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from parameters_of(name, thing)
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("psclient")]
        yield from (f"{name} is {base.__name__}" for base in thing.__mro__[1:-1] if base.__name__[0] != "_")
        for member in {key for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}:
            constructs = member == "__init__" and ".torch." in name  # the library makes the other objects
            if member[0] != "_" or member == "__enter__" or constructs:
                yield from members_of(f"{name}.{member}", getattr(thing, member, None))


def python(processes):
    if not HIDES_GRPC:
        pytest.skip("this build's psclient cannot share a process with grpcio")
    for module in map(pytest.importorskip, ("psclient", "psclient.torch")):
        for name in module.__all__:
            yield from members_of(f"{module.__name__}.{name}", getattr(module, name))
