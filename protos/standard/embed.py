"""embed.py INPUT OUTPUT writes a C file that holds the bytes of a descriptor set."""

import sys
from pathlib import Path

numbers = ",\n".join(map(str, Path(sys.argv[1]).read_bytes()))
Path(sys.argv[2]).write_text(
    "#include <stddef.h>\n"
    f"const unsigned char descriptor_set[] = {{{numbers}}};\n"
    "const size_t descriptor_set_size = sizeof descriptor_set;\n"
)
