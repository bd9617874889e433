"""Running the user's function on a batch: what it is given, and what it may give back."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from corpusio.batches.batch import BadRow, Batch
from corpusio.batches.fields import value_or_null
from corpusio.batches.values import parsed, spellable, with_leaves
from corpusio.messages.errors import UsageError
from corpusio.settings.source import StepCall
from transforms.steps.named import NamedStep
from transforms.steps.own.code import described

Row = dict[str, Any]

_FOR_BATCHES = ("rows", "batch")  # as the name of its first parameter


def path_options(function: Callable) -> list[str]:
    """Those that it declares a Path, by a type or a default."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [each.name for each in parameters if "Path" in str(each.annotation) or isinstance(each.default, Path)]


def _leaf(value: Any) -> Any:
    if hasattr(value, "tolist"):  # of NumPy or torch. Their fractions keep the digits with which they print
        is_fraction = getattr(value, "shape", None) == () and getattr(value.dtype, "kind", "") == "f"
        return with_leaves(float(str(value)) if is_fraction else value.tolist(), _leaf)
    if isinstance(value, tuple | set | frozenset):
        return with_leaves(list(value) if isinstance(value, tuple) else sorted(value), _leaf)
    return str(value) if isinstance(value, str) else spellable(msgspec.to_builtins(value, builtin_types=[bytes]))


def _is_same(one: Any, other: Any) -> bool:
    """NaN is itself, and 1 is neither 1.0 nor True."""
    return type(one) is type(other) and (one == other if type(one) is str else repr(one) == repr(other))


class OwnStep(NamedStep, frozen=True):
    call: StepCall
    max_document_size: int
    made_from: tuple[str, ...] = ()  # the fields from which the text was made, before any step

    opens_rows = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.call.name

    def key(self, before: str) -> str:
        deciding = before, msgspec.structs.replace(self.call, code=None), self.max_document_size
        return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(deciding, order="sorted"))

    def _bad(self, problem: str) -> BadRow:
        return BadRow(f"the step {self.name} {problem}", fatal=True)

    def _results(self, function: Callable, batch: Batch) -> list[Any]:
        """For each row. They end with a BadRow at the first that fails."""

        def rows(start: int, stop: int) -> list[Row]:
            pairs = zip(batch["text"][start:stop], batch["fields"][start:stop], strict=True)
            return [with_leaves(fields, parsed) | {"text": text} for text, fields in pairs]

        def attempt(given: Row | list[Row]) -> Any:
            try:
                return function(given) if isinstance(given, dict) else list(function(given))
            except MemoryError:
                raise
            except (Exception, SystemExit) as error:
                return self._bad(f"raised {described(error)}. Mend the step, or have it return None for such a row.")

        if next(iter(inspect.signature(function).parameters)) not in _FOR_BATCHES:
            results = []
            for row in rows(0, len(batch)):
                results.append(attempt(row))
                if isinstance(results[-1], BadRow):
                    break
            return results
        if isinstance(results := attempt(rows(0, len(batch))), BadRow):  # the job is lost, so find the row to blame
            for number in range(len(batch)):
                if isinstance(alone := attempt(rows(number, number + 1)), BadRow):
                    return [*[None] * number, alone]
            return [results]
        if len(results) != len(batch):
            problem = f"gave {len(results):,} results for the {len(batch):,} rows that start here."
            return [self._bad(f"{problem} Return a list with a row or None for each, in order.")]
        return results

    def _text(self, before: str, result: Any) -> Any:
        """Or else None, or a BadRow."""
        if result is None or isinstance(result, BadRow):
            return result
        if not (isinstance(result, dict) and isinstance(text := result.get("text"), str)):
            what = "a row without a string as `text`" if isinstance(result, dict) else f"a {type(result).__name__}"
            return self._bad(f"returned {what}. Return the row to keep it, or None to leave it out.")
        if text == before:
            return before
        if self.call.keeps_text and text:
            return self._bad(
                "changed this text. The earlier folder had no such step, so the text would count as new and be trained "
                "on again. Have the step only filter and add fields, or start afresh with --no-inherit."
            )
        if len(text.encode()) > self.max_document_size:
            return self._bad(f"made a text of over {self.max_document_size:,} bytes. Raise --max-document-size.")
        return str(text)

    def _fields(self, before: Row, result: Row) -> Row:
        """A value that it left alone keeps its spelling, and a field its place."""
        fields = {name: value for name, value in before.items() if name in result}
        for name, value in result.items():
            if name != "text" and not (name in before and _is_same(value, with_leaves(before[name], parsed))):
                fields[name] = with_leaves(value, _leaf)
                msgspec.json.encode({name.strip(): fields[name]})  # only to see that it can be written
        return fields

    def _in_vain(self, before: Row, result: Row) -> BadRow | None:
        """For a row whose text stayed the same."""
        for path in self.made_from:
            new = value_or_null(result, path)
            if new is not None and not _is_same(new, with_leaves(value_or_null(before, path), parsed)):
                return self._bad(
                    f"changed {path!r} but not 'text', which was made from it before any step ran. Change 'text' too."
                )
        return None

    def _row(self, text: str, fields: Row, result: Any) -> Any:
        try:
            if isinstance(new := self._text(text, result), str):
                return (new == text and self._in_vain(fields, result)) or (new, self._fields(fields, result))
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            return self._bad(f"returned a row that JSON cannot hold ({error}). Give its fields plain values.")
        return new

    def apply(self, batch: Batch) -> Batch:
        if self.call.code is None:
            raise UsageError(f"The step {self.name} is the user's own, and no stored setting loads it. Add --plugin.")
        if not len(batch):
            return batch
        paths = path_options(function := self.call.code.load())
        options = {key: Path(each) if key in paths and each else each for key, each in self.call.options.items()}
        results = self._results(partial(function, **options), batch)
        results += [None] * (len(batch) - len(results))
        batch = batch.add_or_reject("result", list(map(self._row, batch["text"], batch["fields"], results)))
        kept = batch.drop([result is None for result in batch["result"]], "dropped")
        texts, fields = ([result[at] for result in kept["result"]] for at in (0, 1))
        return kept.only(name for name in kept.columns if name != "result").add(text=texts, fields=fields)
