"""A benchmark is a module here with `add_options(parser)` and `main(given)`."""

import argparse
import ast
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path


def summaries() -> dict[str, str]:
    """Read from the source, since importing them all would start TensorFlow."""
    modules = {path.stem: ast.parse(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("*.py"))}
    return {
        name: (ast.get_docstring(module) or "").partition("\n")[0]
        for name, module in modules.items()
        if any(isinstance(node, ast.FunctionDef) and node.name == "add_options" for node in module.body)
    }


def parse(name: str, *options: str) -> argparse.Namespace:
    module = importlib.import_module(f"benchmarks.{name}")
    parser = argparse.ArgumentParser(
        f"python -m benchmarks {name}", description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    module.add_options(parser)
    parser.set_defaults(main=module.main)
    return parser.parse_args(options)


def main(arguments: Sequence[str]) -> None:
    known = summaries()
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: python -m benchmarks NAME [--help] [options]\n")
        print(*(f"{name:<24}{summary}" for name, summary in known.items()), sep="\n")
    elif arguments[0] not in known:
        sys.exit(f"There is no benchmark '{arguments[0]}'. Choose from {', '.join(known)}.")
    else:
        given = parse(*arguments)
        given.main(given)


if __name__ == "__main__":
    main(sys.argv[1:])
