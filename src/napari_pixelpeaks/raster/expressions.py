"""Arithmetic expressions on bands, such as "ndvi = (nir - red) / (nir + red)".

The syntax is parsed by `ast`, and a whitelist of its nodes is compiled to NumPy ufuncs in postfix
order. Nothing is executed as Python.

Python's tokenizer cannot read the operands: a band may be called `lambda` or "swir 1", identifiers
would be NFKC-normalized, and the literals differ ("007" is valid, "0x1f" and "1j" are not). So a
regular expression splits the text, and `ast` receives a placeholder for each operand.
"""

import ast
import bisect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np

from napari_pixelpeaks.errors import InputError

type Step = str | float | np.ufunc
"""An instruction of a stack machine: push a band, push a constant, or apply a ufunc."""

_MAX_DEFINITION_LENGTH = 2000
_MAX_NESTING_DEPTH = 32

_BINARY_OPERATORS: dict[type[ast.operator], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "min": np.minimum,
    "max": np.maximum,
}
_PUNCTUATION = {"+", "-", "*", "/", "**", "(", ")", ","}
_OPERATOR_ALIASES = {"−": "-", "–": "-", "×": "*", "÷": "/", "^": "**"}

_QUOTED_NAME = r"""`(?:[^`]|``)+`|"[^"]+"|'[^']+'"""
_NUMBER_PATTERN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])", re.ASCII)
_NAME_PATTERN = re.compile(rf"{_QUOTED_NAME}|[^\W\d]\w*")
_TOKEN_PATTERN = re.compile(rf"{_NUMBER_PATTERN.pattern}|{_NAME_PATTERN.pattern}|\w+|\*\*|\S")
_DEFINITION_PATTERN = re.compile(
    rf"""(?P<name>(?:{_QUOTED_NAME})\s*|[^=`"']*)=(?P<text>.*)""", re.DOTALL
)


@dataclass(frozen=True)
class BandExpression:
    """A compiled expression, with the name of the channel that it defines."""

    name: str
    text: str
    """The source text after the equals sign, which model files store."""
    steps: tuple[Step, ...]
    """The instructions in postfix order."""

    @classmethod
    def parse(cls, definition: str) -> Self:
        """Parse "name = expression". Without a name, the text of the expression is its name."""
        if len(definition) > _MAX_DEFINITION_LENGTH:
            raise InputError(
                f"The expression {definition[:40]!r}... is over {_MAX_DEFINITION_LENGTH} "
                "characters. Shorten it."
            )
        match = _DEFINITION_PATTERN.fullmatch(definition.strip())
        name = _unquote_name(match["name"].strip()) if match else ""
        text = (match["text"] if match else definition).strip()
        return cls(name or text, text, _ExpressionCompiler(text).compile_steps())

    @property
    def operands(self) -> tuple[str, ...]:
        """The distinct names of the bands that it reads, in order of appearance."""
        return tuple(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def evaluate_bands(self, bands: Sequence[np.ndarray]) -> np.ndarray:
        """Evaluate the expression on one float array for each of `operands`.

        The result is NaN wherever an operand or any intermediate value is not finite.
        """
        values_by_name = dict(zip(self.operands, bands, strict=True))
        stack: list[np.ndarray] = []
        is_finite = np.ones(bands[0].shape, bool)
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, np.ufunc):
                    stack[-step.nin :] = [step(*stack[-step.nin :])]
                elif isinstance(step, str):
                    stack.append(values_by_name[step])
                else:
                    stack.append(np.asarray(step, bands[0].dtype))
                is_finite &= np.isfinite(stack[-1])
        return np.where(is_finite, stack[0], np.nan)


def quote_band_name(name: str) -> str:
    """Quote any band name for use in an expression."""
    return "`" + name.replace("`", "``") + "`"


def _unquote_name(name: str) -> str:
    if not re.fullmatch(_QUOTED_NAME, name):
        return name
    return name[1:-1].replace("``", "`") if name[0] == "`" else name[1:-1]


class _ExpressionCompiler:
    """The translation of one expression: tokens, Python source, syntax tree, postfix steps."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [
            _OPERATOR_ALIASES.get(token, token) for token in _TOKEN_PATTERN.findall(text)
        ]
        fragments = [
            self._translate_token(token, previous_token)
            for previous_token, token in itertools.pairwise(["", *self._tokens])
        ]
        self._python_source = " ".join(fragments)
        self._token_offsets = list(
            itertools.accumulate((len(fragment) + 1 for fragment in fragments), initial=0)
        )

    def compile_steps(self) -> tuple[Step, ...]:
        # The traversal is iterative, because the tree of a long sum is as deep as it has terms.
        steps: list[Step] = []
        pending: list[Step | tuple[ast.expr, int]] = [(self._parse_tree(), 1)]
        while pending:
            item = pending.pop()
            if isinstance(item, tuple):
                pending += reversed(self._expand_node(*item))
            else:
                steps.append(item)
        if not any(isinstance(step, str) for step in steps):
            self._raise_error("it names no band")
        return tuple(steps)

    def _translate_token(self, token: str, previous_token: str) -> str:
        """Return the Python source for `token`.

        A grouping parenthesis becomes a call of `group`, so that it counts toward the nesting
        depth. `ast` has no node for it.
        """
        follows_name = _NAME_PATTERN.fullmatch(previous_token)
        if _NUMBER_PATTERN.fullmatch(token):
            placeholder = "number"
        elif _NAME_PATTERN.fullmatch(token):
            placeholder = "name"
        elif token == "(" and not follows_name:
            placeholder = "group("
        elif token in _PUNCTUATION and (previous_token, token) != (",", ")"):
            return token
        else:
            self._raise_error(f"unexpected token {token!r}")
        # For a missing operator, `ast` would report a range of tokens instead of this one.
        if follows_name or _NUMBER_PATTERN.fullmatch(previous_token) or previous_token == ")":
            self._raise_error(f"unexpected token {token!r}")
        return placeholder

    def _parse_tree(self) -> ast.expr:
        try:
            return ast.parse(self._python_source, mode="eval").body
        except MemoryError, RecursionError:  # The parser's own stack overflowed.
            self._raise_nesting_error()
        except SyntaxError as error:
            if "too many nested" in error.msg:
                self._raise_nesting_error()
            # The offsets start at 1. The end offset is 0 if the input is incomplete.
            if not (error.offset and error.end_offset):
                self._raise_error("unexpected end of the expression")
            self._raise_error(f"unexpected token {self._get_token(error.offset - 1)!r}")

    def _expand_node(self, node: ast.expr, depth: int) -> list[Step | tuple[ast.expr, int]]:
        """Return the steps of a whitelisted `node`, with (child, depth) for each subexpression."""
        if depth > _MAX_NESTING_DEPTH:
            self._raise_nesting_error()
        match node:
            case ast.Name("number"):
                return [float(self._get_token(node.col_offset))]
            case ast.Name("name"):
                return [_unquote_name(self._get_token(node.col_offset))]
            case ast.UnaryOp(ast.UAdd(), operand) | ast.Call(ast.Name("group"), [operand], []):
                return [(operand, depth + 1)]
            case ast.UnaryOp(ast.USub(), operand):
                return [(operand, depth + 1), np.negative]
            case ast.BinOp(base, ast.Pow(), exponent):
                return [(base, depth), (exponent, depth + 1), np.power]
            case ast.BinOp(left, operator, right) if type(operator) in _BINARY_OPERATORS:
                return [(left, depth), (right, depth), _BINARY_OPERATORS[type(operator)]]
            case ast.Call(ast.Name("name"), arguments, []):
                function = self._resolve_function(self._get_token(node.col_offset), len(arguments))
                # min and max reduce their arguments pairwise.
                call_count = max(1, len(arguments) - 1)
                return [
                    *((argument, depth + 1) for argument in arguments),
                    *[function] * call_count,
                ]
            case ast.Call(keywords=[_, *_]) | ast.Starred():
                self._raise_error("an operator has no left operand")
            case _:
                self._raise_error(
                    "a comma or an empty pair of parentheses is outside a function call"
                )

    def _resolve_function(self, name: str, argument_count: int) -> np.ufunc:
        function = _FUNCTIONS.get(name.lower())
        if function is None:
            self._raise_error(f"there is no function {name!r}")
        if function.nin == 1 and argument_count != 1:
            self._raise_error(f"{name} takes one value")
        if function.nin == 2 and argument_count < 2:
            self._raise_error(f"{name} takes two or more values")
        return function

    def _get_token(self, source_offset: int) -> str:
        """Return the token whose translation is at `source_offset` in the Python source."""
        return self._tokens[bisect.bisect_right(self._token_offsets, source_offset) - 1]

    def _raise_nesting_error(self) -> NoReturn:
        self._raise_error(f"it is nested more than {_MAX_NESTING_DEPTH} deep")

    def _raise_error(self, cause: str) -> NoReturn:
        raise InputError(
            f"Cannot read the expression {self._text!r}: {cause}. Use bands, numbers, + - * / **, "
            f"parentheses and {', '.join(_FUNCTIONS)}. Put a band's name in quotes if it has "
            "spaces or starts with a digit."
        ) from None
